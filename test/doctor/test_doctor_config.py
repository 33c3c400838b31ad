import pytest
from doctor.curves import faults, report_on, run, turn

from torchrl_obs import HaltPolicy
from torchrl_obs.doctor import registry
from torchrl_obs.doctor.checks import run_checks
from torchrl_obs.doctor.config import Config, ConfigError, load_config
from torchrl_obs.doctor.observations import Observations
from torchrl_obs.doctor.spells import above

CUT_OFF = run(truncated_frac=turn(0.02, 0.6))


@pytest.fixture
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_SIGNATURES", registry.signatures())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_sets_thresholds_and_the_policy(tmp_path, encoding):
    file = tmp_path / "doctor.toml"
    file.write_text("[truncation]\r\nlimit = 0.8\r\n[halt]\r\npatience = 40\r\n", encoding)
    assert faults(CUT_OFF) == {"truncation": "warning"}
    assert faults(CUT_OFF, file) == {}
    assert load_config(file).halt == HaltPolicy(patience=40)


def test_a_signature_that_is_off_is_not_checked():
    report = report_on(CUT_OFF, {"truncation": {"enabled": False}})
    assert not report.findings
    assert "truncation" in {check.signature for check in report.not_checked}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[KL_BLOWUP]\nlimit = 1", "no signature 'KL_BLOWUP'. Did you mean kl_blowup?"),
        (b"[kl_blowup]\nlimt = 1", "no threshold 'limt'. Did you mean limit?"),
        (b"[kl_blowup]\nz = 1", "Use: limit, growth, runaway, enabled."),
        (b"[kl_blowup]\nlimit = '1'", "kl_blowup.limit must be a number"),
        (b"[kl_blowup]\nlimit = nan", "kl_blowup.limit must be finite"),
        (b"[kl_blowup]\nlimit = 0", "kl_blowup.limit must be above 0"),
        (b"[kl_blowup]\nenabled = 'no'", "must be true or false"),
        (b"[no_learning]\nmin_points = 2.5", "must be a whole number"),
        (b"[halt]\nwait = 3", "[halt] has no setting 'wait'"),
        (b"[halt]\nmin_confidence = 70", "from 0 to 1"),
        (b"[halt]\nsignatures = 3", "signatures must be a list of names"),
        (b"limit = 1", "limit must be in a table"),
        (b"[kl_blowup]\nlimit = 0,5", "line 2"),
        ("[halt]".encode("utf-16"), "must be UTF-8"),
        (None, "No such file"),
    ],
)
def test_a_wrong_config_is_refused_with_its_cause(tmp_path, content, message):
    file = tmp_path / "doctor.toml"
    if content is not None:
        file.write_bytes(content)
    with pytest.raises(ConfigError) as error:
        load_config(file)
    assert message in str(error.value)
    assert str(file) in str(error.value)


@pytest.mark.usefixtures("own_registry")
def test_a_signature_of_the_user_runs_and_takes_thresholds():
    @registry.signature(needs="`kl`", actions=["Look."])
    def over_budget(seen, *, budget=0.01):
        spell = above(seen.need("kl"), budget)
        return spell and spell.symptom("warning", "Over budget.")

    assert faults(run()) == {"over_budget": "warning"}
    assert faults(run(), {"over_budget": {"budget": 1}}) == {}


@pytest.mark.usefixtures("own_registry")
def test_a_signature_that_raises_costs_only_itself():
    @registry.signature(needs="nothing", actions=[])
    def broken(seen):
        raise KeyError("oops")

    report = run_checks(Observations(CUT_OFF), registry.signatures().values(), Config())
    assert [finding.signature for finding in report.findings] == ["truncation"]
    assert report.not_checked[-1].reason == "The check failed: KeyError('oops')"


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "doctor.toml").write_text("[halt]\npatience = 40")
    assert load_config("~/doctor.toml").halt.patience == 40
