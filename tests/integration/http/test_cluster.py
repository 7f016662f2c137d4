"""What is asked of a Ray cluster, and which clusters are refused. Ray itself is a mock here."""

import importlib
import os
import sys
from unittest import mock

import pytest

from shadowpost.client.settings import EngineSettings
from shadowpost.common.errors import UnavailableError
from tests.fakes.engine import FakeEngine


@pytest.fixture
def cluster():
    ray = mock.MagicMock()
    modules = dict.fromkeys(("ray", "ray.exceptions", "ray.serve.exceptions"), ray)
    environment = {"RAY_AUTH_MODE": "token", "RAY_USE_TLS": "1", "CUDA_VISIBLE_DEVICES": "0"}
    # A module that is first imported under the patch is removed from sys.modules with it.
    importlib.import_module("shadowpost.engine.server.server")
    with mock.patch.dict(sys.modules, modules), mock.patch.dict(os.environ, environment):
        yield importlib.import_module("shadowpost.engine.server.ray_cluster")


def join_cluster(cluster, nodes, **settings):
    """Return each replica's resources."""
    cluster.ray.nodes.return_value = [{"Alive": True, "Resources": n} for n in nodes]
    cluster.RayCluster(EngineSettings(**settings), FakeEngine)
    return cluster.serve.deployment.call_args.kwargs["ray_actor_options"]


@pytest.mark.parametrize(
    ("nodes", "device", "resources"),
    [
        ([{"CPU": 8}, {"CPU": 2}], "auto", {"num_cpus": 4}),
        ([{"CPU": 8, "GPU": 1}, {"CPU": 2, "GPU": 1}], "auto", {"num_cpus": 1, "num_gpus": 1}),
        ([{"CPU": 8, "GPU": 2}], "cpu", {"num_cpus": 4}),
        ([{"CPU": 8, "GPU": 1}], "auto", {"num_cpus": 4}),
    ],
)
def test_each_replica_gets_a_gpu_or_an_equal_number_of_cores(cluster, nodes, device, resources):
    assert join_cluster(cluster, nodes, replicas=2, device=device) == resources


@pytest.mark.parametrize(
    ("settings", "expected_message"), [({"replicas": 3}, "2 cores"), ({"replicas": 1, "device": "cuda"}, "0 GPUs")]
)
def test_cluster_that_is_too_small_is_refused(cluster, settings, expected_message):
    with pytest.raises(UnavailableError, match=expected_message):
        join_cluster(cluster, [{"CPU": 2}], **settings)


@pytest.mark.parametrize(("variable", "message"), [("RAY_USE_TLS", "needs TLS"), ("RAY_AUTH_MODE", "Ray's token")])
def test_no_cluster_is_contacted_without_its_token_and_tls(cluster, variable, message):
    del os.environ[variable]
    with pytest.raises(UnavailableError, match=message):
        join_cluster(cluster, [{"CPU": 2}], replicas=1)
    cluster.ray.init.assert_not_called()


@pytest.mark.parametrize(("given", "visible"), [([], ""), (["0"], "0")])
async def test_replica_sees_only_its_assigned_gpu(cluster, given, visible):
    cluster.ray.get_gpu_ids.return_value = given
    await object.__new__(cluster.EngineReplica).__init__(FakeEngine, cluster.RelayCipher(), 1)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible
