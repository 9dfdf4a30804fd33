"""Which engine and which base the build chooses. Scripts stand in for the engines, and write down their calls."""

import pytest

from tests.image.build import STAND_IN_BASE, STAND_IN_IMAGE, BuildError, Image, build


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    calls = tmp_path / "calls"

    def install(**failing):
        """Each keyword is an engine, with the shell pattern of the calls that it fails."""
        for name, pattern in failing.items():
            script = f'#!/bin/sh\necho {name} "$@" >> {calls}\ncase "$*" in {pattern}) exit 1;; esac\n'
            (tmp_path / name).write_text(script)
            (tmp_path / name).chmod(0o755)
        return calls

    return install


def test_docker_comes_first(install):
    calls = install(docker="none", buildah="none")
    assert build("mine") == Image("docker", "mine")
    assert "docker build --tag mine --build-arg BASE=python:" in calls.read_text()


def test_a_docker_client_without_an_engine_leaves_it_to_buildah(install):
    install(docker="*", buildah="none")
    assert build("mine") == Image("buildah", "mine")


def test_without_an_engine_it_says_so(install):
    install(docker="*")
    with pytest.raises(BuildError, match="no Docker engine answers, and buildah is not installed"):
        build("mine")


@pytest.mark.parametrize("pull", [True, False])
def test_an_image_on_the_stand_in_base_does_not_get_the_name_that_was_asked_for(install, capsys, pull):
    calls = install(buildah="*python:*")
    assert build("mine", pull=pull) == Image("buildah", STAND_IN_IMAGE)
    assert f"--tag {STAND_IN_IMAGE} --build-arg BASE={STAND_IN_BASE}" in calls.read_text()
    assert ("buildah pull" in calls.read_text()) == pull
    assert "for tests only" in capsys.readouterr().err
