import numpy as np
import pytest
from montage.trials import make_trial, result, write_results

from torchrl_obs.montage import make_montage

RED, GREEN = (220, 40, 30), (20, 180, 90)
PLAY_TO_THE_END = """async video => {
    Object.assign(video, {muted: true, playbackRate: 8});
    const ended = new Promise((end, fail) => { video.onended = end; video.onerror = fail });
    await video.play();
    await ended;
    const pen = document.createElement("canvas").getContext("2d");
    pen.drawImage(video, 0, 0);
    const colour = [...pen.getImageData(9, 9, 1, 1).data].slice(0, 3);
    return [video.videoWidth, video.videoHeight, video.duration, colour];
}"""


def results(count):
    return [result(i, episode_reward_mean=i, trial_id="a") for i in range(1, count + 1)]


@pytest.fixture
def trial(tmp_path):
    trial = make_trial(tmp_path / "PPO lr=0.1&#", [[RED] * 3, [GREEN] * 3], size=(321, 241))
    write_results(trial, results(20))
    return trial


def open_trial(page, served):
    page.goto(served.url())
    page.get_by_role("link", name="PPO lr=0.1&#").first.click()
    page.locator("#curves").wait_for()


def test_the_film_plays_with_its_size_length_and_colours(trial, serve, page):
    make_montage(trial, 2)
    open_trial(page, serve(trial.parent))
    seen = page.locator("#film video").evaluate(PLAY_TO_THE_END)
    assert seen == [322, 242, pytest.approx(4.1), pytest.approx(np.array(GREEN), abs=4)]


def test_new_results_leave_the_film_where_it_is(trial, serve, page):
    make_montage(trial, 2)
    open_trial(page, serve(trial.parent))
    page.wait_for_function("() => document.querySelector('#film video').readyState")
    page.locator("#film video").evaluate("video => { video.currentTime = 3 }")
    write_results(trial, results(77))
    page.locator("#latest").get_by_text("77").wait_for()
    assert page.locator("#film video").evaluate("video => video.currentTime") == 3


def test_a_trial_without_a_film(trial, serve):
    served, query = serve(trial.parent), "?run=PPO+lr%3D0.1%26%23"
    overview, film = served.get(f"run{query}"), served.get(f"film{query}")
    assert (overview.status_code, "<video" in overview.text) == (200, False)
    assert (film.status_code, "has no montage" in film.text) == (404, True)
