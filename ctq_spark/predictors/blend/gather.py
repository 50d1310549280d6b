"""The kernels that collect evidence for each context and keep its likeliest candidates.

Evidence is first written down as notes of (page, column, value, subject). One pass over the notes gives the built-in
score that chooses the candidates, and a second fills in the features of those chosen.
"""

import numpy as np

from ctq_spark.core.jit import kernel
from ctq_spark.predictors.blend import counts
from ctq_spark.predictors.blend.counts import key_of, pace_of
from ctq_spark.predictors.blend.features import TRAITS, C, F

FOLLOWS, NEAR, PATHS = range(3)
SESSION_VIEWS = 60
EARLIER_PAGES = 6
PAST_PAGES = 4
STEPS = 6
NAMESAKES = 8
POPULAR = 50
SMOOTHING = 2.0
NOTES = 16_000
LOOKUPS = 64
CIRCUMSTANCES = len(C)


@kernel
def _row(keys, key):
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low if low < len(keys) and keys[low] == key else -1


@kernel
def gather(
    rows,
    current,
    past,
    stand_ins,
    beliefs,
    tables,
    traits,
    trending,
    names,
    text,
    emissions,
    columns,
    weights,
    eligible,
    exclude_seen,
    now,
    use_dwell,
    segmented,
    width,
):
    current_offsets, current_pages, current_dwell = current
    past_offsets, past_pages, past_dwell, past_times, past_sessions = past
    membership, last_interests, last_shares, moves, stationary = beliefs
    predicted = np.zeros((2, stationary.shape[1]), np.float32)
    order, places, sections = names
    text_offsets, letters = text
    page_interests, page_emissions, usual = emissions
    trust = np.zeros(2)
    n_pages = len(traits)
    candidates = np.full((len(rows), width), -1, np.int32)
    subjects = np.full((len(rows), width), -1, np.int32)
    values = np.zeros((len(rows), width, len(weights)), np.float32)
    circumstances = np.zeros((len(rows), CIRCUMSTANCES + TRAITS), np.float32)

    note_pages = np.empty(NOTES, np.int32)
    note_columns = np.empty(NOTES, np.int32)
    note_values = np.empty(NOTES, np.float32)
    note_subjects = np.empty(NOTES, np.int32)
    lookups = np.empty((LOOKUPS, 5), np.int64)
    lookup_weights = np.empty(LOOKUPS)
    used = np.zeros(2, np.int64)
    worth = np.zeros(n_pages + 1, np.float32)
    slots = np.zeros(n_pages + 1, np.int32)
    pool = np.empty(NOTES + width + POPULAR, np.int32)
    ranks = np.empty(len(pool), np.int64)
    stack = np.empty(SESSION_VIEWS, np.int32)
    strongest = np.empty(width, np.float32)

    def note(page, feature, value):
        if page >= 0 and columns[feature] >= 0:
            i = used[0]
            note_pages[i], note_columns[i], note_values[i], note_subjects[i] = page, columns[feature], value, -1
            used[0] = i + 1

    def look(table, key, feature, span, weight, subject):
        i = used[1]
        lookups[i, 0], lookups[i, 1], lookups[i, 2], lookups[i, 3], lookups[i, 4] = table, key, feature, span, subject
        lookup_weights[i] = weight
        used[1] = i + 1

    for out in range(len(rows)):
        q = rows[out]
        used[:] = 0
        trust[:] = 0
        end = current_offsets[q + 1]
        start = max(current_offsets[q], end - SESSION_VIEWS)
        length = end - start
        last = np.int64(current_pages[end - 1] if length > 0 else -1)
        second = np.int64(current_pages[end - 2] if length > 1 else -1)
        third = np.int64(current_pages[end - 3] if length > 2 else -1)
        here = last if last >= 0 else np.int64(stand_ins[q])
        about = circumstances[out]

        # This session.
        depth = 0
        for view in range(start, end):
            page, back = current_pages[view], end - 1 - view
            level = 0
            while level < depth and (stack[level] != page or page < 0):
                level += 1
            turned = level < depth
            stack[level], depth = page, level + 1
            about[C.turns] += turned / length
            about[C.turned_back] = turned
            if back == 0 or page < 0:
                continue
            note(page, F.seen, 1 / back)
            note(page, F.seen_times, 1.0)
            if page == last:
                about[C.repeats] += 1
                note(current_pages[view + 1], F.went_to, 0.9**back)
                if view > start:
                    note(current_pages[view - 1], F.came_from, 0.9**back)
            interest = 1.0
            if use_dwell and current_dwell[view] >= 0:
                stay = min(current_dwell[view], counts.LONGEST_STAY)
                interest = (1 + stay) / np.exp(traits[page, F.usual_stay])
                note(page, F.seen_stay, stay)
                note(page, F.seen_interest, interest)
                about[C.mean_stay] += np.log1p(stay) / (length - 1)
                if back == 1:
                    about[C.stay], about[C.interest], about[C.stay_known] = stay, 3 * interest, 1
                    look(PATHS, key_of(counts.PACE_PAGE, last, pace_of(stay), 0), F.pace_follows, 1, 1.0, -1)
            if back <= EARLIER_PAGES and page != last:
                look(NEAR, page, F.earlier_near, 2, 0.7**back, page)
                look(NEAR, page, F.stayed_near, 1, 0.7**back * np.log1p(interest), page)
        for level in range(depth - 1):
            note(stack[level], F.back, 1 / (depth - 1 - level))
        if depth > 1 and stack[depth - 2] >= 0:
            note(stack[depth - 2], F.parent, 1.0)
            look(FOLLOWS, stack[depth - 2], F.parent_follows, 1, 1.0, stack[depth - 2])
        if length > 1:
            note(second, F.seen_last, 1.0)
            note(current_pages[start], F.seen_first, 1.0)
        about[C.length], about[C.single], about[C.depth] = length, length == 1, depth

        # The page that the visitor is on.
        if last >= 0:
            for trait in range(TRAITS):
                about[CIRCUMSTANCES + trait] = traits[last, trait]
            look(FOLLOWS, last, F.follows, 5, 1.0, -1)
            look(NEAR, last, F.near, 4, 1.0, last)
            look(PATHS, key_of(counts.PATH2, last, second, 0), F.path2, 2, 1.0, -1)
            look(PATHS, key_of(counts.PATH3, last, second, third), F.path3, 1, 1.0, -1)
            keys, offsets, pages, amounts, totals = tables[NEAR]
            row = _row(keys, last)
            if row >= 0:
                for entry in range(offsets[row], min(offsets[row] + STEPS, offsets[row + 1])):
                    look(NEAR, pages[entry], F.two_steps, 1, amounts[entry, 0] / (totals[row, 0] + SMOOTHING), -1)
        if second >= 0:
            look(FOLLOWS, second, F.sibling, 1, 1.0, second)
        if here >= 0:
            look(PATHS, key_of(counts.SECTION_PAGE, np.int64(sections[here]), 0, 0), F.section_page, 2, 1.0, -1)
            for place in range(max(places[here] - NAMESAKES, 0), min(places[here] + NAMESAKES + 1, n_pages)):
                distance = max(abs(place - places[here]), 1)
                if order[place] != last:
                    note(order[place], F.name_near, 1 / distance)
                    if place > places[here]:
                        note(order[place], F.name_after, 1 / distance)
                    if distance <= 2:
                        look(NEAR, order[place], F.namesake_near, 1, 0.4 / distance, -1)
        for cluster in range(membership.shape[1]):
            share = membership[q, cluster]
            if share > 0.2 and segmented:
                look(PATHS, key_of(counts.CLUSTER_PATH, last, cluster, 0), F.cluster_follows, 1, share, -1)
                look(PATHS, key_of(counts.CLUSTER_PAGE, cluster, 0, 0), F.cluster_page, 1, share, -1)

        # Earlier visits.
        past_start, past_end = past_offsets[q], past_offsets[q + 1]
        past_views = past_end - past_start
        for view in range(past_start, past_end):
            page, back = past_pages[view], past_end - 1 - view
            visits_back = past_sessions[past_end - 1] - past_sessions[view]
            about[C.last_visit_length] += visits_back == 0
            if page < 0:
                continue
            note(page, F.past, 1 / (2 + back))
            note(page, F.past_times, 1.0)
            if view == past_start or past_sessions[view - 1] != past_sessions[view]:
                note(page, F.past_starts, 1 / (1 + visits_back))
            elif last >= 0 and past_pages[view - 1] == last:
                note(page, F.past_went_to, 1.0)
            if past_dwell[view] >= 0:
                note(page, F.past_stay, min(past_dwell[view], counts.LONGEST_STAY))
            if back < PAST_PAGES:
                look(NEAR, page, F.past_near, 2, 0.5 * 0.8**back, page)
            if back == 0:
                note(page, F.past_end, 1.0)
                look(PATHS, key_of(counts.NEXT_VISIT, np.int64(page), 0, 0), F.next_visit, 2, 1.0, -1)
        if past_views:
            about[C.past_views] = past_views
            about[C.past_visits] = past_sessions[past_end - 1] - past_sessions[past_start] + 1
            about[C.absence] = max(now - past_times[past_end - 1], 0.0) / counts.HOUR

        noted = used[0]
        for i in range(used[1]):
            feature = lookups[i, 2]
            keys, offsets, pages, amounts, totals = tables[lookups[i, 0]]
            row = _row(keys, lookups[i, 1])
            if row < 0:
                continue
            if feature == F.follows:
                about[C.follows_total], about[C.follows_hours_total] = totals[row, 0], totals[row, 2]
            elif feature == F.path2:
                about[C.path2_total] = totals[row, 0]
            elif feature == F.path3:
                about[C.path3_total] = totals[row, 0]
            subject, smoothing = lookups[i, 4], SMOOTHING
            if feature >= F.cluster_follows:
                smoothing = 20.0 if feature == F.cluster_follows else 300.0
                trust[feature - F.cluster_follows] += lookup_weights[i] * totals[row, 0] / (totals[row, 0] + smoothing)
            for part in range(lookups[i, 3]):
                column = columns[feature + part]
                if column >= 0:
                    factor = lookup_weights[i] / (totals[row, part] + smoothing)
                    for entry in range(offsets[row], offsets[row + 1]):
                        note_pages[noted], note_columns[noted] = pages[entry], column
                        note_values[noted], note_subjects[noted] = factor * amounts[entry, part], subject
                        noted += 1

        # Choose the candidates. A slot is -1 for a barred page, and otherwise a place plus one.
        if exclude_seen:
            for view in range(current_offsets[q], end):
                slots[current_pages[view]] = -1
            for view in range(past_start, past_end):
                slots[past_pages[view]] = -1
        slots[last] = -1
        pooled = 0
        for page in trending:
            if eligible[page] and slots[page] == 0:
                pool[pooled], slots[page] = page, 1
                pooled += 1
                if pooled == width:
                    break
        for i in range(noted):
            page = note_pages[i]
            if slots[page] == 0 and eligible[page]:
                pool[pooled], slots[page] = page, 1
                pooled += 1
            worth[page] += weights[note_columns[i]] * note_values[i]
        for i in range(pooled):
            page = pool[i]
            total = worth[page] * traits[page, F.alive] + weights[columns[F.outlook]] * traits[page, F.outlook]
            ranks[i] = page - (np.int64(total * 2.0**34) << 22)
            slots[page] = 0
        chosen = min(pooled, width)
        _lead(ranks, pooled, chosen)
        for slot in range(chosen):
            page = ranks[slot] & (2**22 - 1)
            candidates[out, slot], slots[page], strongest[slot] = page, slot + 1, 0
        found = values[out]
        for i in range(noted):
            page = note_pages[i]
            worth[page] = 0
            slot = slots[page] - 1
            if slot >= 0:
                found[slot, note_columns[i]] += note_values[i]
                if note_subjects[i] >= 0 and note_values[i] > strongest[slot]:
                    strongest[slot], subjects[out, slot] = note_values[i], note_subjects[i]
        for view in range(current_offsets[q], end):
            slots[current_pages[view]] = 0
        for view in range(past_start, past_end):
            slots[past_pages[view]] = 0

        # What can be said of any page.
        for interest_number in range(stationary.shape[1]):
            predicted[0, interest_number], predicted[1, interest_number] = 0, stationary[q, interest_number]
        for cluster in range(membership.shape[1]):
            for k in range(last_interests.shape[1]):
                if last_shares[q, k, cluster] > 1e-3:
                    for to in range(stationary.shape[1]):
                        predicted[0, to] += last_shares[q, k, cluster] * moves[cluster, last_interests[q, k], to]
        for slot in range(chosen):
            page = candidates[out, slot]
            slots[page] = 0
            for trait in range(TRAITS):
                if columns[trait] >= 0:
                    found[slot, columns[trait]] = traits[page, trait]
            for belief in range(2):
                column = columns[F.interest + belief]
                if column >= 0:
                    own_chance = usual_chance = 1e-12
                    for k in range(page_interests.shape[1] * segmented * (last >= 0 or belief == 1)):
                        own_chance += predicted[belief, page_interests[page, k]] * page_emissions[page, k]
                        usual_chance += usual[belief, page_interests[page, k]] * page_emissions[page, k]
                    found[slot, column] = own_chance / usual_chance
            for k in range(2):
                column = columns[F.cluster_follows + k]
                if column >= 0:
                    anyone = traits[page, F.views_slow] + 1e-5 if k else found[slot, columns[F.follows]] + 2e-3
                    found[slot, column] = (
                        1 + (found[slot, column] - trust[k] * (anyone - (1e-5 if k else 2e-3))) / anyone
                    )
        for feature, viewed, first, stop in (
            (F.session_section, current_pages, start, end),
            (F.past_section, past_pages, past_start, past_end),
        ):
            if columns[feature] >= 0 and stop > first:
                for view in range(first, stop):
                    if viewed[view] >= 0:
                        worth[sections[viewed[view]]] += 1 / (stop - first + 1)
                for slot in range(chosen):
                    found[slot, columns[feature]] = worth[sections[candidates[out, slot]]]
                for view in range(first, stop):
                    worth[sections[viewed[view]]] = 0
        if here < 0:
            continue
        keys, offsets, pages, amounts, totals = tables[PATHS]
        row = _row(keys, key_of(counts.SECTION_SECTION, np.int64(sections[here]), 0, 0))
        if row >= 0 and columns[F.section_section] >= 0:
            for entry in range(offsets[row], offsets[row + 1]):
                worth[pages[entry]] = amounts[entry, 0] / (totals[row, 0] + SMOOTHING)
            for slot in range(chosen):
                found[slot, columns[F.section_section]] = worth[sections[candidates[out, slot]]]
            for entry in range(offsets[row], offsets[row + 1]):
                worth[pages[entry]] = 0
        own, own_size = text_offsets[here], text_offsets[here + 1] - text_offsets[here]
        for slot in range(chosen):
            page = candidates[out, slot]
            other, size = text_offsets[page], text_offsets[page + 1] - text_offsets[page]
            shared = 0
            while shared < min(size, own_size) and letters[own + shared] == letters[other + shared]:
                shared += 1
            close = 0.0
            for view in range(max(start, end - 1 - EARLIER_PAGES), end - 1):
                if current_pages[view] >= 0 and current_pages[view] != page:
                    close += 0.8 ** (end - 2 - view) / abs(places[page] - places[current_pages[view]])
            onward = second >= 0 and (places[page] > places[here]) == (places[here] > places[second])
            step = onward / (abs(places[page] - places[here]) + abs(places[here] - places[second]) + 1e-3)
            for feature, value in (
                (F.name_shared, float(shared)),
                (F.name_rest, float(size - shared)),
                (F.name_left, float(own_size - shared)),
                (F.name_earlier, close),
                (F.name_step, step),
                (F.same_section, 1.0 * (sections[page] == sections[here])),
            ):
                if columns[feature] >= 0:
                    found[slot, columns[feature]] = value
    return candidates, values, circumstances, subjects


@kernel
def _lead(ranks, size, wanted):
    """Moves the `wanted` lowest of the first `size` distinct numbers to the front (quickselect)."""
    low, high = 0, size
    while low < wanted < high:
        middle = (low + high) >> 1
        pivot, ranks[middle] = ranks[middle], ranks[high - 1]
        split = low
        for i in range(low, high - 1):
            rank = ranks[i]
            ranks[i], ranks[split] = ranks[split], rank
            split += rank < pivot
        ranks[high - 1], ranks[split] = ranks[split], pivot
        low, high = (split + 1, high) if split < wanted else (low, split)
