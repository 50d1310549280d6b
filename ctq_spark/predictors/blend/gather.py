"""From clues to candidates: the pages with the best built-in score, and each one's features."""

import numpy as np
from numba.extending import register_jitable

from ctq_spark.core.histories import UNKNOWN
from ctq_spark.core.jit import kernel
from ctq_spark.predictors.blend.clues import Clues
from ctq_spark.predictors.blend.features import FEATURES, NO_TABLE, TRAITS, F

SMOOTHING = 2.0
"""Clicks added to the total of a row, so that one click does not make a certainty."""
PAGE_BITS = 24

TABLE_OF = np.array([feature.table for feature in FEATURES])
SPAN_OF = np.array([feature.span for feature in FEATURES])
BY_SECTION = np.array([feature.by_section for feature in FEATURES])

SECTION_FEATURES = np.flatnonzero(BY_SECTION)

Tables = tuple[tuple[np.ndarray, ...], ...]
"""The keys, offsets, pages, weights and totals of each table."""


@register_jitable
def _row_of(keys: np.ndarray, key: int) -> int:
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return low if low < len(keys) and keys[low] == key else -1


@register_jitable
def _lowest_first(ranks: np.ndarray, size: int, wanted: int) -> None:
    """Quickselect among the first `size` numbers, which are distinct."""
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


@kernel
def find_rows(clues: Clues, tables: Tables, columns: np.ndarray) -> None:
    """Replaces the key of each clue that has a table by its row. Drops those with no row, or of no use here."""
    sizes, numbers, weights = clues
    keys = (tables[0][0], tables[1][0], tables[2][0])
    for context in range(len(sizes)):
        kept = 0
        for clue in range(sizes[context]):
            feature, key = numbers[context, clue, 0], numbers[context, clue, 1]
            if columns[feature] < 0:
                continue
            numbers[context, kept, 0], numbers[context, kept, 2] = feature, numbers[context, clue, 2]
            numbers[context, kept, 1] = key if TABLE_OF[feature] == NO_TABLE else _row_of(keys[TABLE_OF[feature]], key)
            weights[context, kept] = weights[context, clue]
            kept += numbers[context, kept, 1] >= 0
        sizes[context] = kept


@kernel
def choose(
    chosen: np.ndarray,
    clues: Clues,
    tables: Tables,
    traits: np.ndarray,
    trending: np.ndarray,
    worth_of: np.ndarray,
    outlook_weight: float,
    eligible: np.ndarray,
    barred: np.ndarray,
) -> None:
    """Fills `chosen` [contexts, candidates], in no order, from the pages of the clues and the head of `trending`.

    `worth_of` is each feature's built-in weight, and `barred` [contexts, any] holds the pages to leave out.
    """
    sizes, numbers, weights = clues
    width = chosen.shape[1]
    # Zero for a page not yet met. The spare last place takes UNKNOWN.
    worth = np.zeros(len(traits) + 1, np.float32)
    met = np.empty(len(traits) + 1, np.int64)
    least = np.float32(1e-20)
    for context in range(len(sizes)):
        for page in barred[context]:
            worth[page] = -np.inf
        count = 0
        for page in trending:
            if count == width:
                break
            if eligible[page] and worth[page] == 0:
                met[count], worth[page] = page, least
                count += 1
        for clue in range(sizes[context]):
            feature, key, weight = numbers[context, clue, 0], numbers[context, clue, 1], weights[context, clue]
            if worth_of[feature] == 0:
                continue
            if TABLE_OF[feature] == NO_TABLE:
                met[count] = key
                count += worth[key] == 0
                worth[key] += least + worth_of[feature] * weight
                continue
            _, offsets, pages, amounts, totals = tables[TABLE_OF[feature]]
            # Two columns in one pass over the row.
            for part in range(0, SPAN_OF[feature], 2):
                one, other = np.uint32(part), np.uint32(min(part + 1, SPAN_OF[feature] - 1))
                first = np.float32(worth_of[feature + one] * weight / (totals[key, one] + SMOOTHING))
                second = np.float32(worth_of[feature + other] * weight / (totals[key, other] + SMOOTHING))
                second *= np.float32(other > one)
                for entry in range(np.uint64(offsets[key]), np.uint64(offsets[key + 1] if first or second else 0)):
                    page = np.uint32(pages[entry])
                    met[np.uint64(count)] = page
                    count += worth[page] == 0
                    worth[page] += least + first * amounts[entry, one] + second * amounts[entry, other]
        kept, bar = 0, np.int64(-(2**63))
        for place in range(np.uint64(count)):
            page = np.uint32(met[place])
            score = worth[page] * traits[page, F.alive] + outlook_weight * traits[page, F.outlook]
            rank = met[np.uint64(kept)] = page - (np.int64(score * 2.0**32) << PAGE_BITS)
            # No page that ranks behind all of the first `width` can be chosen.
            bar = max(bar, rank) if kept < width else bar
            kept += eligible[page] & (rank <= bar)
            worth[page] = 0
        _lowest_first(met, kept, width)
        for slot in range(width):
            chosen[context, slot] = met[slot] & (2**PAGE_BITS - 1) if slot < kept else UNKNOWN
        for page in barred[context]:
            worth[page] = 0


@kernel
def fill(
    values: np.ndarray,
    companions: np.ndarray,
    row_sizes: np.ndarray,
    chosen: np.ndarray,
    clues: Clues,
    tables: Tables,
    traits: np.ndarray,
    sections: np.ndarray,
    columns: np.ndarray,
) -> None:
    """Fills in `values` [contexts, candidates, columns] from the traits and the clues.

    `companions` [contexts, candidates] gets the source of each candidate's strongest clue that has one, and
    `row_sizes` [contexts, features] the clicks in the row that a feature was read from.
    """
    sizes, numbers, weights = clues
    width = chosen.shape[1]
    # For each page, and then each section, a row of `found`. Row 0 takes what is about no candidate. Whether an entry
    # is about one cannot be predicted, so nothing branches on it.
    homes = np.zeros((2, len(traits)), np.int32)
    hits = np.empty(width + 1, np.uint64)
    found = np.empty((width + 1, values.shape[2]), np.float32)
    found_cells, strongest = found.reshape(-1)[found.shape[1] :], np.empty(width + 1, np.float32)
    section_columns = columns[SECTION_FEATURES][columns[SECTION_FEATURES] >= 0].astype(np.uint32)
    # The traits are the leading columns.
    used_traits = np.flatnonzero(columns[:TRAITS] >= 0).astype(np.uint32)
    for context in range(len(sizes)):
        found.fill(0)
        strongest.fill(0)
        for slot in range(width):
            page = chosen[context, slot]
            if page != UNKNOWN:
                homes[0, page] = homes[1, sections[page]] = slot + 1
        for clue in range(sizes[context]):
            feature, key, source = numbers[context, clue, 0], numbers[context, clue, 1], numbers[context, clue, 2]
            level, weight = np.uint32(BY_SECTION[feature]), weights[context, clue]
            if TABLE_OF[feature] == NO_TABLE:
                found[homes[level, key], columns[feature]] += weight
                continue
            _, offsets, pages, amounts, totals = tables[TABLE_OF[feature]]
            size = 0
            for entry in range(np.uint64(offsets[key]), np.uint64(offsets[key + 1])):
                hits[np.uint64(size)] = entry
                size += homes[level, np.uint32(pages[entry])] > 0
            for part in range(SPAN_OF[feature]):
                row_sizes[context, feature + part] = totals[key, part]
                column, factor = columns[feature + part], weight / (totals[key, part] + np.float32(SMOOTHING))
                for hit in range(size if column >= 0 else 0):
                    share = factor * amounts[hits[hit], np.uint32(part)]
                    home = np.uint32(homes[level, np.uint32(pages[hits[hit]])])
                    found[home, np.uint32(column)] += share
                    wins = (source != UNKNOWN) & (share > strongest[home])
                    strongest[home] = share if wins else strongest[home]
                    companions[context, home - 1] = source if wins else companions[context, home - 1]
        cells = values[context].reshape(-1)
        for cell in range(len(cells)):
            cells[cell] = found_cells[cell]
        for slot in range(width):
            page = chosen[context, slot]
            if page != UNKNOWN:
                for place in range(len(section_columns)):
                    column = section_columns[place]
                    values[context, slot, column] = found[homes[1, sections[page]], column]
                for place in range(len(used_traits)):
                    values[context, slot, place] = traits[np.uint32(page), used_traits[place]]
        for page in chosen[context]:
            homes[0, page] = homes[1, sections[page]] = 0
