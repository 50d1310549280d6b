from dataclasses import replace

import pyarrow as pa
import pytest

from ctq_spark.synthetic import plant_histories
from tests.report.outputs import HOSTILE, QUALITY, Memory, fit


@pytest.fixture(scope="package")
def hostile(tmp_path_factory):
    """The second night of a shop in which every page has a hostile name, and the last five are not public."""
    histories, vocabulary = plant_histories(400, 16, links=0.6).for_training()
    pages = range(len(vocabulary))
    names = [HOSTILE[page % len(HOSTILE)] + str(page) for page in pages[:-5]] + [
        f"/secret-{page}" for page in pages[-5:]
    ]
    public = vocabulary.public.copy()
    public[-5:] = False
    site, models = fit(histories, replace(vocabulary, names=pa.array(names), public=public), interests=8)
    output = Memory(tmp_path_factory.mktemp("output"))
    output.publish(site, models, histories, QUALITY)
    return output.publish(site, models, histories, QUALITY, lines=2000, host="</title><img src=x>")
