"""The MoE configs of vLLM and SGLang, held against each engine's own loader, default and kernel."""

import json
import logging
import shutil
from itertools import product
from statistics import geometric_mean

import pytest
from conftest import ENGINES, ROOT, python
from engines import SHIPPED_CONFIGS, load_engine
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.moe import PUBLIC, efficiency
from predictor import check, get_device, load_dataset
from predictor.device import known_devices, named_device
from predictor.families.moe.defaults import default_config
from predictor.families.moe.layer import Layer
from predictor.formats.moe.device_names import name_in_files
from predictor.formats.moe.export import TOKENS, choice, file_content
from predictor.formats.moe.files import entry_of

H100 = "NVIDIA H100 80GB HBM3"
DEEPSEEK = json.loads((ROOT / "examples" / "config.json").read_text())
MIXTRAL = {"hidden_size": 4096, "intermediate_size": 14336, "num_local_experts": 8, "num_experts_per_tok": 2}
QWEN = {"hidden_size": 2048, "intermediate_size": 6144, "moe_intermediate_size": 768}
QWEN |= {"num_experts": 128, "num_experts_per_tok": 8}
DBRX = {"d_model": 6144, "ffn_config": {"ffn_hidden_size": 10752, "moe_num_experts": 16, "moe_top_k": 4}}
JAMBA = {"hidden_size": 4096, "intermediate_size": 14336, "num_experts": 16, "num_experts_per_tok": 2}
LLAMA_4 = {
    "text_config": {"hidden_size": 5120, "intermediate_size": 8192, "num_local_experts": 16, "num_experts_per_tok": 1},
    "vision_config": {"hidden_size": 1408, "intermediate_size": 5632},
}
GLM = {"architectures": ["Glm4MoeForCausalLM"], "hidden_size": 4096, "moe_intermediate_size": 1408}
GLM |= {"n_routed_experts": 128, "n_shared_experts": 1, "num_experts_per_tok": 8}
BY_CHANNEL = {"type": "float", "num_bits": 8, "strategy": "channel"}
COMPRESSED = {"quant_method": "compressed-tensors"}
COMPRESSED["config_groups"] = {"group_0": {"weights": BY_CHANNEL, "input_activations": BY_CHANNEL}}


def quantized(model, how):
    return model | {"quantization_config": how}


@pytest.fixture
def export(cli, tmp_path):
    def run(engine, model, flags, status=0):
        (tmp_path / "config.json").write_text(model if isinstance(model, str) else json.dumps(model))
        line = f"export {engine} --model-config {{}} {flags} --out {{}}"
        return cli(line, tmp_path / "config.json", tmp_path / "my configs", status=status)

    return run


def engine_after(line, monkeypatch, engine, device, name):
    """As it is once the printed line has been run in a shell."""
    variable, _, quoted = line.strip().removeprefix("export ").partition("=")
    monkeypatch.setenv(variable, quoted.strip("'"))
    return load_engine(ENGINES, engine, get_device(device), name)


BLOCKS = ("fp8_w8a8", 128, 128)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "model", "flags", "name", "asked"),
    [
        ("vllm", DEEPSEEK, "--device h100 --tp 8", H100, (256, 256, *BLOCKS)),
        ("vllm", DEEPSEEK, "--device h200-nvl --tp 8 --ep 8", "NVIDIA H200 NVL", (32, 2048, *BLOCKS)),
        ("vllm", DEEPSEEK, "--device mi300x --tp 4", "AMD_Instinct_MI300X", (256, 512, *BLOCKS)),
        ("vllm", MIXTRAL, "--device a100 --tp 2", "NVIDIA A100-SXM4-80GB", (8, 7168, None)),
        ("vllm", MIXTRAL, "--device l40s --quantization fp8", "NVIDIA L40S", (8, 14336, "fp8_w8a8")),
        ("vllm", DBRX, "--device b200 --tp 8", "NVIDIA B200", (16, 1344, None)),
        ("vllm", JAMBA, "--device h100 --quantization experts_int8", H100, (16, 14336, "int8_w8a16")),
        ("vllm", quantized(QWEN, {"quant_method": "awq", "bits": 4}), "--device h100", H100, (128, 768, "int4_w4a16")),
        ("sglang", DEEPSEEK, "--device h100 --tp 8", H100, (257, 256, *BLOCKS)),
        ("sglang", DEEPSEEK, "--device h100 --tp 8 --disable-shared-experts-fusion", H100, (256, 256, *BLOCKS)),
        ("sglang", DEEPSEEK, "--device h100 --tp 8 --ep 2", H100, (128, 512, *BLOCKS)),
        ("sglang", DEEPSEEK, "--device mi300x --tp 8 --ep 2", "AMD Instinct MI300X", (129, 512, *BLOCKS)),
        ("sglang", GLM, "--device h200 --tp 4", "NVIDIA H200", (129, 352, None)),
        ("sglang", LLAMA_4, "--device h100 --tp 8", H100, (16, 1024, None)),
        ("sglang", QWEN, "--device rtx3090", "NVIDIA GeForce RTX 3090", (128, 768, None)),
        ("sglang", quantized(QWEN, COMPRESSED), "--device h20", "NVIDIA H20", (128, 768, "fp8_w8a8", 0, 0, True)),
    ],
)
def test_the_engines_loader_finds_our_file(export, tmp_path, monkeypatch, engine, model, flags, name, asked):
    line = export(engine, model, flags)
    (path,) = (tmp_path / "my configs").rglob("*.json")
    loaded = engine_after(line, monkeypatch, engine, flags.split()[1], name).get_moe_configs(*asked)
    assert loaded == {int(tokens): entry for tokens, entry in json.loads(path.read_text()).items()}
    assert tuple(loaded) == TOKENS


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_engines_own_warning_is_enough(cli, tmp_path, monkeypatch, caplog, engine):
    asked, name = (48, 640, *BLOCKS), "NVIDIA GeForce RTX 4090"
    assert load_engine(ENGINES, engine, get_device(name), name).get_moe_configs(*asked) is None
    (log := tmp_path / "serve.log").write_text(f"INFO loading\n\x1b[33m(Worker_TP0)\x1b[0m {caplog.messages[0]}\n" * 2)
    caplog.clear()
    line = cli(f"export {engine} --shapes {{}} --out {{}}", log, tmp_path / "out")
    assert len(engine_after(line, monkeypatch, engine, name, name).get_moe_configs(*asked)) == len(TOKENS)
    assert not [record for record in caplog.records if record.name == engine and record.levelno >= logging.WARNING]


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "device"), list(product(["vllm", "sglang"], ["h100", "rtx4090", "mi300x"])))
def test_our_default_is_the_engines(engine, device):
    theirs = load_engine(ENGINES, engine, device := get_device(device), "")
    kinds = [("none", 0), ("fp8_w8a8", 0), ("fp8_w8a8", 128), ("fp8_w8a8", 64), ("int8_w8a16", 0)]
    for tokens, experts, (quantization, block) in product(TOKENS, (8, 128), kinds):
        sizes = {"tokens": tokens, "experts": experts, "intermediate": 512, "scale_block": block}
        layer = Layer.of(sizes | {"quantization": quantization, "engine": engine})
        dtype = None if quantization == "none" else quantization
        how = [dtype, *[False] * (engine == "sglang"), [block, block] if block else None]
        expected = {"num_warps": 4, "num_stages": 2 if device.is_amd else 3}  # Triton's own
        expected |= theirs.get_default_config(tokens, experts, 512, 4096, 2, *how)
        expected.pop("SPLIT_K", None)
        assert entry_of(default_config(layer, device)) == expected


@settings(max_examples=12)
@given(
    st.sampled_from(["h100", "l4", "rtx5090", "gb10", "b300", "mi300x", "mi355x", "r9700"]),
    st.sampled_from([("none", 0), ("fp8_w8a8", 0), ("fp8_w8a8", 128), ("fp8_w8a8", 32), ("int8_w8a8", 128)]),
    st.sampled_from(["vllm", "sglang"]),
    st.integers(1, 600),
    st.integers(1, 100),
)
def test_every_entry_passes_the_limits(device, kind, engine, experts, blocks):
    sizes = {"tokens": 1, "experts": experts, "intermediate": 128 * blocks, "engine": engine}
    layer = Layer.of(sizes | {"quantization": kind[0], "scale_block": kind[1]})
    ours = {"BLOCK_SIZE_M": "block_m", "BLOCK_SIZE_N": "block_n", "BLOCK_SIZE_K": "block_k", "GROUP_SIZE_M": "group_m"}
    for entry in json.loads(file_content(layer, get_device(device)).text).values():
        config = {ours.get(name, name): value for name, value in entry.items()}
        assert all(limit.passed for limit in check(layer, config, device, kernel="moe"))
        assert entry["BLOCK_SIZE_K"] <= (kind[1] or 512)


@pytest.mark.parametrize(("model", "least_over_default"), [("timings", 1.02), ("winners", 1.0)])
def test_files_for_public_models_are_no_slower_than_vllms_default(model, least_over_default):
    public, gains = load_dataset(PUBLIC), []
    for sweep in (sweep for sweep in public.sweeps if sweep.problem["engine"] == "vllm"):
        pick, _ = choice(sweep.problem, sweep.device, ROOT / "models" / "sm_90" / f"moe-custom-{model}.model")
        default = default_config(sweep.problem, sweep.device)
        gains.append(efficiency(public, sweep, pick.config) / efficiency(public, sweep, default))
    assert geometric_mean(gains) > least_over_default


COMPILES = """
import json, sys
sys.path.append("datasets/moe")
from pathlib import Path
from compiling import shared_bytes
from predictor import get_device
from predictor.families.moe.layer import Layer
from predictor.formats.moe.export import file_content

for name, engine, block in (("h100", "vllm", 128), ("rtx4090", "sglang", 0), ("mi300x", "sglang", 128)):
    how = {"quantization": "fp8_w8a8" if block else "none", "scale_block": block, "engine": engine}
    layer, device = Layer.of({"tokens": 1, "experts": 64, "intermediate": 1024} | how), get_device(name)
    entry = json.loads(file_content(layer, device).text)["256"]
    print(shared_bytes(Path(sys.argv[1]), layer, entry, device) / device.shared_bytes)
"""


@pytest.mark.slow
def test_the_engines_kernel_compiles_with_our_entries_and_fits():
    shares = list(map(float, python("-c", COMPILES, ENGINES).split()))
    assert len(shares) == 3
    assert all(0.05 < share <= 1 for share in shares)


@pytest.mark.parametrize(
    ("model", "device", "evidence"),
    [
        (QWEN, "h100", "our timings on h100, h200"),
        (QWEN, "h800", "a borrowed GPU: our timings on h100, h200"),
        (quantized(QWEN, {"quant_method": "gptq", "bits": 8}), "h100", "others' winners on h100, h20, h20-3e, h200"),
        (QWEN, "h20", "others' winners on h100, h20, h20-3e, h200"),
        (QWEN, "a100", "others' winners on a100, a100-pcie-80gb, a100-sxm-40gb, a800"),
        (QWEN, "rtx3090", "a borrowed GPU"),
        (quantized(QWEN, {"quant_method": "gptq", "bits": 4}), "a100", "the engine's default"),
    ],
)
def test_it_says_what_its_answer_rests_on(export, cli, model, device, evidence):
    export("vllm", model, f"--device {device}")
    assert f"entries rest on {evidence}" in cli.stderr


@pytest.mark.parametrize(
    ("engine", "model", "flags", "cause"),
    [
        ("vllm", {"hidden_size": 4096, "intermediate_size": 14336}, "", "has no experts"),
        ("vllm", MIXTRAL, "--tp 3", "--tp 3 does not divide"),
        ("sglang", MIXTRAL, "--tp 4 --ep 3", "--ep 3 does not divide --tp 4"),
        ("sglang", MIXTRAL, "--tp 16 --ep 16", "does not divide its 8 experts"),
        ("sglang", DEEPSEEK, "--tp 32", "whole quantization blocks"),
        ("vllm", DEEPSEEK, "--tp 8 --ep 2", "cannot be 2"),
        ("vllm", quantized(MIXTRAL, {"quant_method": "mxfp4"}), "", "mxfp4, is unknown"),
        ("vllm", quantized(MIXTRAL, {"quant_method": "gptq", "bits": 3}), "", "gptq, is unknown"),
        ("vllm", json.dumps(MIXTRAL)[:-9], "", "is truncated"),
        ("vllm", "[1]", "", "no config.json of a model"),
        ("vllm", MIXTRAL | {"intermediate_size": "big"}, "", "intermediate_size must be a whole number"),
        ("vllm", DEEPSEEK, "--device a100", "no matrix instruction for fp8_w8a8"),
        ("vllm", MIXTRAL, "--device sm_90", "name a product"),
    ],
)
def test_bad_input_gets_its_cause_and_no_file(export, tmp_path, engine, model, flags, cause):
    assert cause in export(engine, model, f"--device h100 {flags}", status=2)
    assert not (tmp_path / "my configs").exists()


def test_a_tuned_file_is_kept_and_then_no_other_is_written(cli, tmp_path):
    names = [f"E={experts},N=512,device_name=NVIDIA_H200.json" for experts in (24, 48)]
    (log := tmp_path / "log").write_text("".join(f"Config file not found at /x/{name}\n" for name in names))
    (tuned := tmp_path / names[1]).write_text('{"1": {}}')
    assert "--force" in cli("export vllm --shapes {} --out {}", log, tmp_path, status=2)
    assert (list(tmp_path.glob("*.json")), tuned.read_text()) == ([tuned], '{"1": {}}')
    cli("export vllm --shapes {} --out {} --force", log, tmp_path)
    cli("export vllm --shapes {} --out {}", log, tmp_path)  # the same content needs none
    assert len(json.loads(tuned.read_text())) == len(TOKENS)


def test_a_warning_of_a_dense_layer_is_refused(cli, tmp_path):
    (log := tmp_path / "log").write_text("not found at N=576,K=7168,device_name=NVIDIA_H200,dtype=fp8_w8a8.json\n")
    assert "dense layers" in cli("export vllm --shapes {} --out {}", log, tmp_path, status=2)


def test_each_gpus_name_in_files_leads_back_to_its_arch():
    for device, engine in product(known_devices(), ("vllm", "sglang")):
        if not device.bare_arch:
            assert named_device(name_in_files(device.name, device, engine)).arch == device.arch, device.name


@pytest.mark.slow
def test_tuned_files_become_winners(cli, tmp_path):
    shipped = sorted((ENGINES / SHIPPED_CONFIGS["vllm"]).glob("E=8,*,device_name=NVIDIA_A100-SXM4-80GB.json"))
    for path in shipped:
        shutil.copy(path, tmp_path)
    cli("import moe {} --out {}", tmp_path, tmp_path / "won.parquet")
    dataset = load_dataset(tmp_path / "won.parquet")
    assert (dataset.device_names, dataset.metadata.winners_only) == (["a100"], True)
    read = {(one.problem["intermediate"], one.problem["tokens"]): dataset.configs[one.best] for one in dataset.sweeps}
    for path in shipped:
        for tokens, entry in json.loads(path.read_text()).items():
            assert entry_of(read.pop((int(path.name.split(",")[1][2:]), int(tokens)))) == entry
    assert len(shipped) > 3
    assert not read
