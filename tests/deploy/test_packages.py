"""Each way to install Weft gives a server that needs nothing of the checkout."""

import os
import shutil
import sys

import pytest
from harness import BUILD, BUNDLED, ROOT, Server
from tools import assert_serves_the_bundled_model, run


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    return folder


@pytest.fixture(autouse=True)
def _away_from_the_checkout(tmp_path, monkeypatch):
    shutil.copytree(BUNDLED, tmp_path / "model")
    monkeypatch.chdir(tmp_path)


def assert_works(prefix):
    assert {path.name for path in prefix.iterdir()} == {"bin", "share"}
    assert "PATH)" not in run("readelf", "--dynamic", prefix / "bin/weft")
    with Server("./model", binary=prefix / "bin/weft") as server:
        assert_serves_the_bundled_model(server.ready())

    protos = prefix / "share/weft/proto"
    names = sorted(path.relative_to(ROOT / "proto") for path in (ROOT / "proto").rglob("*.proto"))
    run(sys.executable, "-m", "grpc_tools.protoc", f"-I{protos}", "--python_out=.", *names)


def test_the_deb(packages, tmp_path):
    (deb,) = packages.glob("*.deb")
    depends = run("dpkg-deb", "--field", deb, "Depends")
    assert "libgrpc++" in depends and "ca-certificates" in depends and "cuda" not in depends
    run("dpkg-deb", "--extract", deb, "root")
    assert_works(tmp_path / "root/usr")


def test_the_tarball(packages, tmp_path):
    (tarball,) = packages.glob("*.tar.gz")
    run("tar", "xf", tarball)
    assert_works(tmp_path / tarball.name.removesuffix(".tar.gz"))


def test_cmake_install(tmp_path):
    run("cmake", "--install", BUILD, "--component", "server", "--prefix", tmp_path / "prefix")
    assert_works(tmp_path / "prefix")


@pytest.mark.slow
def test_a_build_from_a_git_url(tmp_path):
    clone = tmp_path / "clone"
    run("git", "clone", "--quiet", "--depth=1", ROOT.as_uri(), clone)
    options = {"WEFT_CMAKE_OPTIONS": os.environ.get("WEFT_CMAKE_OPTIONS", "")}
    run(clone / "scripts/run", "--version", env=options, timeout=None)
    run("cmake", "--install", clone / "build", "--component", "server", "--prefix", "prefix")
    shutil.rmtree(clone)
    assert_works(tmp_path / "prefix")
