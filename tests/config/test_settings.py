from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmark.config import catalog, schema, yaml_files
from benchmark.config.classes import method_class
from benchmark.config.layer import Layer
from benchmark.config.resolve import FIELDS, resolve
from benchmark.errors import BenchmarkError


def from_file(content, **flags):
    Path("config.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve({"method": "lpi_p"} | flags, Layer.read(Path("config.yaml")))


def test_later_layers_win():
    Path("suite.yaml").write_text(
        "track: grounding\nbackbone: glip\nepochs: 3\nseed: 3\ntrain: {noise: false}"
    )
    settings = from_file("seed: 4\norder: 4\nrecipe: paper", suite="suite.yaml", order="5")
    assert (settings.options["rank"], settings.options["fusion"]) == (
        4,
        "published",
    )  # method, backbone
    assert (settings.epochs, settings.train.noise, settings.seed, settings.order) == (3, True, 4, 5)


def test_a_tokenizer_is_a_folder_beside_the_file_or_else_a_hub_name():
    Path("mine/words").mkdir(parents=True)
    for typed, meant in {"words": str(Path("mine/words").absolute()), "a/b": "a/b"}.items():
        layer = Layer({"backbone": "glip", "model": {"tokenizer": typed}}, "", Path("mine"))
        assert resolve({"method": "lpi_p"}, layer).model.tokenizer == meant


@pytest.mark.parametrize("name", ["refcoco", "refcoco+", "refcocog"])
def test_the_refcoco_suites_use_glip_as_the_authors_trained_it(name):
    settings = resolve({"method": "lpi_p", "suite": name, "recipe": "paper"})
    assert (settings.backbone, settings.epochs, settings.batch_size, settings.train.rate) == (
        "glip",
        10,
        16,
        0.01,
    )
    assert (settings.eval.overlap, settings.options["fusion_start"]) == ("giou", "released")


@pytest.mark.parametrize(
    "content",
    [
        "\ufefftrain:\r\n  rate: 1e-3\r\n\r\n  mirror: yes\r\nbatch_size: 7\r\n",
        "Train: {Rate: .001, MIRROR: True}\nBatch-Size: '7'\nprecision: AUTO\nsuite: Demo",
        "---\ntrain.rate: 1.0E-3  # low\ntrain.mirror: on\nbatch_size: 7.0\ntasks:\nprompts:\n",
    ],
)
def test_a_config_as_people_type_it_reads_like_a_clean_one(content):
    assert from_file(content) == from_file("train:\n  rate: 0.001\n  mirror: true\nbatch_size: 7\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("per_track: {grounding: {backbone: glip}}", "`backbone` cannot be chosen inside"),
        ("epohcs: 2", "Did you mean 'epochs'?"),
        ("rate: 2", "Did you mean 'train.rate'?"),
        ("options: {rnak: 2}", "Did you mean 'rank'?"),
        ("per_method: {lpi_q: {}}", "Unknown method 'lpi_q'"),
        ("epochs: 0", "epochs cannot be '0'"),
        ("epochs: 1.5", "epochs cannot be '1.5'"),
        ("train: {rate: nan}", "train.rate cannot be 'nan'"),
        ("train:\n  rate: 0,01", "train.rate cannot be '0,01'"),
        ("precision: fp64", "Unknown precision 'fp64'"),
        ("seed: 1\nSeed: 2", "a key is repeated"),
        ("train:\n\trate: 1", "line 2"),
        ("- epochs", "name: value"),
        ("train: 3", "name: value"),
        ("backbone: siglip", "does retrieval, but the suite demo is for grounding"),
        ("seed: !!python/object/apply:os.getpid []", "seed cannot be"),
        ("seed: 1".encode("utf-16"), "not UTF-8"),
        pytest.param("seed: " + "[" * 10**5, "nested more than 16", id="deep"),
        pytest.param("#" * (yaml_files.MOST_BYTES + 1), "over the limit", id="large"),
    ],
)
def test_a_bad_config_names_the_cause(content, cause):
    with pytest.raises(BenchmarkError) as raised:
        from_file(content)
    assert cause in str(raised.value)


@given(st.sampled_from(sorted(FIELDS)), st.text(max_size=12) | st.floats().map(str))
def test_any_typed_value_is_taken_or_refused_by_name(name, text):
    try:
        value = schema.convert(name, text, FIELDS[name].kind, name)
    except BenchmarkError as error:
        value = error
    if isinstance(value, BenchmarkError):
        assert name in str(value)
    else:
        assert schema.convert(name, value, FIELDS[name].kind, name) == value


def test_every_option_that_a_backbone_or_recipe_offers_belongs_to_some_method():
    def offered(section):
        nested = [
            name for value in section.values() if isinstance(value, dict) for name in offered(value)
        ]
        return [*section.get("options", ()), *nested]

    known = {
        name for m in catalog.entries("method") for name in schema.fields(method_class(m).Options)
    }
    paths = [*catalog.entries("backbone").values(), *catalog.entries("recipe").values()]
    assert set() < {name for path in paths for name in offered(yaml_files.read(path))} <= known


@pytest.mark.parametrize(
    ("suite", "start", "steps"), [("refcoco", "near_zero", 30), ("demo", "random", 0)]
)
@pytest.mark.parametrize("method", ["lpi_p", "joint"])
def test_owlvit_starts_gently_on_real_data_alone(method, suite, start, steps):
    settings = resolve({"method": method, "suite": suite, "backbone": "owlvit"})
    assert (settings.options["start"], settings.train.warmup_steps) == (start, steps)
