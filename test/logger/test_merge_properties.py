"""Whatever the split over ranks and the order of arrival, the merge is that of one process."""

import math

import pytest
import torch
from batches import Spy, Turn, padded, ragged
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.distributed import HashStore

from torchrl_obs import PostTrainingLogger
from torchrl_obs.guard import DeferredGuard
from torchrl_obs.logger.remote.letters import Letter, decode_letter, encode_letter, fix_texts
from torchrl_obs.logger.remote.matching import MAX_OPEN_CALLS, Matching
from torchrl_obs.logger.summary import summarize
from torchrl_obs.relay.store_mailbox import StoreMailbox

numbers = st.sampled_from([0.0, 0.35, 1.0, math.nan]) | st.floats(-1e3, 1e3, width=32)
turns = st.builds(
    Turn,
    reward=numbers,
    length=st.integers(1, 5),
    advantage=numbers,
    version=st.integers(0, 9),
    group=st.integers(0, 2),
)


class Rank(PostTrainingLogger):
    """Returns each report as it would arrive on rank 0."""

    def _submit(self, report, step, when=None):
        fix_texts(report, self._settings, 2, self._guard)
        return decode_letter(encode_letter(Letter(report, step, 0.0))).report


def merged(call, shares, **options):
    rank = Rank(**options)
    reports = [call(rank, share) for share in shares]
    return summarize(reports, rank._settings, DeferredGuard()).metrics


@given(
    st.lists(st.lists(turns, max_size=5), min_size=2, max_size=4),
    st.sampled_from([ragged, padded]),
    st.sampled_from([None, 2]),
)
@settings(max_examples=60)
def test_any_split_gives_the_whole_batchs_metrics(shares, layout, group_size):
    # Ranks that all begin with one id may be counting their groups each on its own.
    assume(not group_size or len({share[0].group for share in shares if share}) > 1)

    def rollouts(obs, turns):
        return obs.log_rollouts(layout(turns, "repeated") if turns else [], policy_version=9)

    def batch(obs, turns):
        return obs.log_collection_step(layout(turns) if turns else [], policy_version=9)

    def policy(obs, turns):
        rows = [torch.linspace(-turn.version, -0.1, turn.length) for turn in turns]
        others = [row / 2 for row in rows]
        return obs.log_policy(rows, others, None, ref_log_probs=others, clip_epsilon=0.2)

    options = {"group_size": group_size, "max_new_tokens": 5, "success_threshold": 0.5}
    for call in (rollouts, batch, policy):
        whole = call(PostTrainingLogger(**options), [turn for share in shares for turn in share])
        assert merged(call, shares, **options) == pytest.approx(whole, rel=1e-12)


def test_tokens_weigh_equally_over_ranks():
    def call(obs, share):
        clipped, tokens = share
        current = (torch.arange(tokens) < clipped).float()
        return obs.log_policy(current, torch.zeros(tokens), None, clip_epsilon=0.2)

    assert merged(call, [(3, 12), (3, 4)])["policy/clip_fraction"] == 0.375


@pytest.mark.parametrize(
    ("shares", "loss"),
    [
        ([(1.0, None), (3.0, None)], 2.0),
        ([(1.0, 3), (3.0, torch.tensor(1))], 1.5),
        ([(1.0, 5), (math.nan, 0)], 1.0),
        ([(1.0, 5), (math.nan, 1)], math.nan),
        ([(0.1, 3), (0.1, 7), (0.1, 11)], 0.1),
        ([(1.0, 0), (2.0, 0)], None),
    ],
)
def test_a_loss_is_weighted(shares, loss):
    metrics = merged(lambda obs, s: obs.log_training_step(s[0], 1, weight=s[1]), shares)
    assert repr(metrics.get("training/loss")) == repr(loss)


@pytest.mark.parametrize("weight", [-1, math.nan, "many"])
def test_a_bad_weight_costs_only_itself(weight, warned):
    assert PostTrainingLogger(Spy()).log_training_step(2.0, 1, weight=weight)["training/loss"] == 2
    assert "weight" in warned()[0]


@pytest.mark.parametrize("known", [{"group_size": 2}, {}])
def test_ranks_may_number_their_groups_each_from_zero(known):
    def call(obs, rank):
        prompts = {} if known else {"query": [f"prompt {rank}"] * 2}
        return obs.log_rollouts({"group_id": [0, 0], "next": {"reward": [rank] * 2}, **prompts})

    assert merged(call, [0.0, 1.0], **known)["rollout/zero_variance_group_frac"] == 1


@given(st.lists(st.sets(st.integers(0, 6)), min_size=2, max_size=4), st.randoms())
def test_calls_are_matched_whichever_rank_is_ahead_or_skips(steps_by_rank, random):
    matching, everyone, found = Matching(600), set(range(len(steps_by_rank))), {}
    to_send = [[(step, n) for step in sorted(steps) for n in (1, 2)] for steps in steps_by_rank]
    arrivals = [rank for rank, calls in enumerate(to_send) for _ in calls]
    random.shuffle(arrivals)

    def publish(limit_s):
        for call in [call for series in matching.waiting() for call in series.open]:
            if matching.is_complete(call, everyone, limit_s):
                [name] = set(call.parts.values())
                assert name not in found
                found[name] = set(call.parts)
                matching.close(call)

    for rank in arrivals:
        step, n = to_send[rank].pop(0)
        assert matching.add("kind", "step", rank, step, (step, n))
        publish(None)
    publish(0)
    assert found == {
        (step, n): {rank for rank, steps in enumerate(steps_by_rank) if step in steps}
        for step in set().union(*steps_by_rank)
        for n in (1, 2)
    }


def test_a_rank_that_is_far_behind_gives_no_second_copy():
    matching = Matching(600)
    for step in range(200):
        matching.close(matching.add("kind", "step", 0, step, None))
    late = [matching.add("kind", "step", 1, step, None) for step in range(200)]
    assert not any(call.parts for call in late if call)
    assert not list(matching.waiting())


def test_only_so_many_calls_wait_for_a_rank_that_hangs():
    matching = Matching(600)
    matching.add("kind", "step", 1, 0, None)
    calls = [matching.add("kind", "step", 0, step, None) for step in range(MAX_OPEN_CALLS + 1)]
    matching.close(calls[0])
    assert not matching.is_complete(calls[1], {0, 1})
    matching.add("kind", "step", 0, MAX_OPEN_CALLS + 1, None)
    assert matching.is_complete(calls[1], {0, 1})


def test_the_store_does_not_grow():
    store = HashStore()
    reader, senders = StoreMailbox(store), [StoreMailbox(store) for _ in range(3)]
    for step in range(100):
        for sender in senders:
            sender.post(b"%d" % step)
        assert reader.take(for_good=True) == [b"%d" % step] * 3
    assert store.num_keys() <= 5


def test_a_rank_that_dies_in_mid_post_holds_up_no_other():
    store = HashStore()
    store.add("posted", 1)
    StoreMailbox(store).post(b"later")
    assert StoreMailbox(store).take(for_good=True) == [b"later"]
