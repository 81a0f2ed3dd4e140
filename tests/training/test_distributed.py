import pytest
import torch
import two_ranks
from helpers import python, tiny
from timm.optim import create_optimizer_v2

from xtra_timm.models.checkpoints import read_checkpoint
from xtra_timm.models.xtra_vit import is_factor_key
from xtra_timm.training.task import ObjectiveSettings, Student


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    file = tmp_path_factory.mktemp("ranks") / "found.pt"
    python(two_ranks.__file__, file, ranks=2)
    runs = [read_checkpoint(file.parent / name / "last.pth.tar") for name in ("whole", "resumed")]
    return torch.load(file) | {"runs": runs}


@pytest.mark.parametrize("case", range(len(two_ranks.CASES)))
def test_two_ranks_give_the_gradients_of_one(found, case):
    for shared, alone in zip(found["gradients"][case], two_ranks.gradients(*two_ranks.CASES[case]), strict=True):
        assert (shared - alone).norm() <= 1e-3 * alone.norm() + 1e-7


def test_fine_tuning_and_features_only_run_on_two_ranks(found):
    assert found["in_step"] == [True] * 4


def test_two_ranks_skip_together_and_resume_within_an_epoch(found):
    whole, resumed = found["runs"]
    assert whole["args"].place["tally"]["skipped"] == 1
    torch.testing.assert_close(resumed["state_dict"], whole["state_dict"], atol=0, rtol=0)


def test_every_parameters_group(found):
    def groups(module):
        return two_ranks.groups(module, create_optimizer_v2(module, "adamw", 1.0, 0.1, layer_decay=0.5))

    model = tiny(num_classes=3)
    depths = {"blocks.0": 3, "blocks.1": 2, "blocks.2": 1, "aggregations.0": 3, "aggregations.1": 2, "head": 0}
    depths |= {"norm": 1, "mixing": 1, "readout": 1, "adapters": 1, "": 4}
    plain = groups(model)
    for name, parameter in model.named_parameters():
        decays = parameter.ndim > 1 and not is_factor_key(name) and name not in ("pos_embed", "cls_token")
        depth = next(depth for prefix, depth in depths.items() if name.startswith(prefix))
        assert plain[name] == (0.5**depth, 0.1 * decays), name
    assert found["groups"] == plain
    wrapped = groups(Student(model, 8, ObjectiveSettings(), True))
    assert all(wrapped[f"vit.{name}"][0] == scale for name, (scale, _) in plain.items())
    assert wrapped["heads.student.0.weight"] == (1, 0.1)


def test_pretrain_runs_under_torchrun(recipe, pictures, tmp_path):
    config = recipe(grad_accum_steps=2, checkpoint_minutes=1e-9, probe_epochs=1)
    done = python("-m", "xtra_timm", "pretrain", pictures, "-o", tmp_path / "run", "--config", config, ranks=2)
    assert done.stderr.count("Epoch 2/2") == 1 and (tmp_path / "run" / "last.pth.tar").is_file()
