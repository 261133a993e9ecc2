import pytest

from llm_studio.errors import InputError
from llm_studio.settings.clusters import parse_time_limit


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 5400), ("2:30", 150), ("1:02:03", 3723), ("2-3", 183_600), ("1-0:30", 88_200), ("1-00:00:05", 86_405)],
)
def test_time_limits_are_read_as_slurm_reads_them(text, seconds):
    assert parse_time_limit(text) == seconds


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "../up"}, "name: Write up to 40"),
        ({"host": "-oProxyCommand=id"}, "host: Write a Host"),
        ({"host": "me:password@login"}, "host: Write a Host"),
        ({"partition": "gpu\nrm -rf ~"}, "partition: Write it in letters"),
        ({"time_limit": "4h"}, "time_limit: Write a minute or more"),
        ({"cards": "0x80"}, "names no cards"),
        ({"folder": "scratch"}, "starts with / or ~/"),
        ({"folder": "/scratch/%j"}, "no percent sign"),
        ({"setup": "export HF_TOKEN=abc"}, "must hold no key"),
        ({"options": "-q long"}, "in the long form"),
        ({"options": "--comment='a\nb'"}, "in the long form"),
        ({"options": "--job=mine"}, "sets --job-name itself"),
        ({"options": "--gres=gpu:a100:2"}, "Name only their type"),
        ({"options": "--gpus-per-node=2"}, "Name only their type"),
        ({"password": "x"}, "Unknown setting 'password'"),
    ],
)
def test_a_setting_that_could_be_read_as_a_command_or_hold_a_key_is_refused(studio, settings, message):
    with pytest.raises(InputError, match=message):
        studio.clusters.add(**{"name": "alpha"} | settings)
    assert studio.clusters.list() == []


def test_usual_settings_are_taken(studio):
    setup = "export HF_TOKEN=$(cat ~/.token) TOKENIZERS_PARALLELISM=false\r\nmodule load cuda"
    options = "--mem=200G --time-min=30 --exclusive --nodelist=a[1-3] --constraint=a100|h100"
    saved = studio.clusters.add(
        "alpha", host="ssh://me@login.example:2222", cards="8 x 80GB", setup=setup, options=options
    )
    assert (saved["cards"], saved["setup"], saved["options"]) == ("8x80", setup.replace("\r", ""), options)
