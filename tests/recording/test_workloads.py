from tests.recording.support import START, cpus, document, pod, pod_spec, replica_set, stamp, workload
from tidepack.recording import resources
from tidepack.simulation.scenario import START_SECONDS, STOP_SECONDS

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def with_sidecar(spec):
    return spec | {"containers": spec["containers"] + pod_spec("100m")["containers"]}


def test_scalings_name_their_namespace_and_kind(cluster):
    cluster.put(-1, workload("Deployment", "web", 2), workload("Deployment", "web", 1, namespace="shop"))
    cluster.put(-1, workload("StatefulSet", "db", 0), workload("Deployment", "idle", 0))
    cluster.put(10, workload("Deployment", "web", 5, namespace="shop"), workload("Deployment", "web", 2))
    cluster.put(20, workload("StatefulSet", "db", 3))
    cluster.delete(30, workload("Deployment", "web"))
    assert [found["spec"]["replicas"] for found in cluster.objects("Deployment")] == [2, 1]
    assert cluster.events() == [
        {"at": 10, "namespace": "shop", "scale": "web", "replicas": 5},
        {"at": 20, "scale": "StatefulSet/db", "replicas": 3},
        {"at": 30, "delete": "Deployment/web"},
    ]


def test_a_new_image_is_a_restart_and_new_requests_are_applied(cluster):
    cluster.put(-1, workload("Deployment", "web", 2))
    cluster.put(10, workload("Deployment", "web", 3, pod_spec(image="app:2")))
    cluster.put(20, workload("Deployment", "web", 3, pod_spec("2", image="app:2")))
    scale, restart, change = cluster.events()
    assert (scale, restart) == ({"at": 10, "scale": "web", "replicas": 3}, {"at": 10, "restart": "web"})
    assert (change["at"], cpus(change["apply"]["spec"]["template"])) == (20, ["2"])


def test_a_paused_deployment_rolls_out_when_it_is_resumed(cluster):
    cluster.put(-1, workload("Deployment", "web", 2))
    cluster.put(10, workload("Deployment", "web", 2, pod_spec(image="app:2"), paused=True))
    cluster.put(50, workload("Deployment", "web", 2, pod_spec(image="app:2")))
    assert cluster.events() == [{"at": 50, "restart": "web"}]


def test_a_new_strategy_takes_effect_with_the_next_rollout(cluster):
    cluster.put(-1, workload("Deployment", "web", 2))
    cluster.put(10, workload("Deployment", "web", 2, strategy={"type": "Recreate"}))
    cluster.put(20, workload("Deployment", "web", 2, pod_spec(image="app:2"), strategy={"type": "Recreate"}))
    change, restart = cluster.events()
    assert (change["at"], change["apply"]["spec"]["strategy"]) == (20, {"type": "Recreate"})
    assert restart == {"at": 20, "restart": "web"}


def test_a_rollout_under_way_is_recorded_as_its_new_pods_after_admission(cluster):
    web = workload("Deployment", "web", 4, pod_spec("2"))
    old, new = replica_set(workload("Deployment", "web", 3), "old"), replica_set(web, "new")
    cluster.put(-1, pod("b", with_sidecar(pod_spec("2")), new, created=-20), pod("a", pod_spec(), old, created=-10))
    cluster.put(-1, old, new, web)
    (recorded,) = cluster.objects("Deployment")
    assert (recorded["spec"]["replicas"], cpus(recorded["spec"]["template"])) == (4, ["2", "100m"])
    assert not cluster.objects("ReplicaSet") + cluster.objects("Pod") + cluster.events()


def test_a_revision_that_made_no_pod_keeps_what_admission_added(cluster):
    web = workload("Deployment", "web", 1)
    cluster.put(-1, web, owner := replica_set(web, "a"), pod("a", with_sidecar(pod_spec()), owner))
    cluster.put(10, workload("Deployment", "web", 1, pod_spec(image="app:2")))
    assert cluster.events() == [{"at": 10, "restart": "web"}]


def test_a_selector_loses_the_values_that_the_api_server_merged_into_it(cluster):
    web = workload("Deployment", "web", 1)
    own = {"key": "pod-template-hash", "operator": "In", "values": ["abc"]}
    spread = {"topologyKey": "zone", "maxSkew": 1, "matchLabelKeys": ["pod-template-hash"]}
    spec = pod_spec(topologySpreadConstraints=[spread | {"labelSelector": {"matchExpressions": [own]}}])
    cluster.put(-1, web, owner := replica_set(web, "abc"), pod("a", spec, owner, labels={"pod-template-hash": "abc"}))
    template = cluster.objects("Deployment")[0]["spec"]["template"]
    assert template["spec"]["topologySpreadConstraints"] == [spread | {"labelSelector": {"matchExpressions": []}}]
    assert template["metadata"]["labels"] == {"app": "web"}


def test_a_stateful_set_keeps_its_claim_templates_and_not_one_pods_claims(cluster):
    claims = [{"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"]}}]
    db = workload("StatefulSet", "db", 2, volumeClaimTemplates=claims) | {"status": {"updateRevision": "r1"}}
    spec = with_sidecar(pod_spec(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}]))
    cluster.put(-1, db, pod("db-0", spec, db, labels={"controller-revision-hash": "r1"}))
    cluster.put(-1, document("v1", "PersistentVolumeClaim", "data-db-0", claims[0]["spec"]))
    recorded = cluster.objects("StatefulSet")[0]["spec"]
    assert (recorded["volumeClaimTemplates"], cpus(recorded["template"])) == (claims, ["1", "100m"])
    assert "volumes" not in recorded["template"]["spec"]


def test_only_a_volume_for_one_node_is_kept(cluster):
    modes = {"ebs": "ReadWriteOnce", "efs": "ReadWriteMany"}
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in modes]
    cluster.put(-1, *(document("v1", "PersistentVolumeClaim", n, {"accessModes": [mode]}) for n, mode in modes.items()))
    cluster.put(-1, pod("a", pod_spec(volumes=volumes)))
    assert cluster.objects("Pod")[0]["spec"]["volumes"] == volumes[:1]
    assert [claim["metadata"]["name"] for claim in cluster.objects("PersistentVolumeClaim")] == ["ebs"]


def test_a_daemon_set_keeps_its_own_node_affinity(cluster):
    def affinity(term):
        return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}

    gpus = affinity({"matchExpressions": [{"key": "gpu", "operator": "Exists"}]})
    pinned = affinity({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-1"]}]})
    agent = workload("DaemonSet", "agent", template=pod_spec(affinity=gpus))
    cluster.put(-1, agent, pod("a", with_sidecar(pod_spec(affinity=pinned)), agent))
    template = cluster.objects("DaemonSet")[0]["spec"]["template"]
    assert (template["spec"]["affinity"], cpus(template)) == (gpus, ["1", "100m"])


def test_a_workload_gets_the_times_that_its_pods_took_to_start_and_stop(cluster):
    web = workload("Deployment", "web", 1)
    cluster.put(-1, web, owner := replica_set(web, "a"))
    cluster.put(10, pod("a", owner=owner, created=10, bound=10))
    cluster.put(35, pod("a", owner=owner, created=10, bound=10, conditions=["Ready"]))
    cluster.put(50, last := pod("a", owner=owner, conditions=["DisruptionTarget"], deletionTimestamp=stamp(80)))
    cluster.put(51, last)
    cluster.delete(58, last)
    annotations = cluster.objects("Deployment")[0]["spec"]["template"]["metadata"]["annotations"]
    assert annotations == {START_SECONDS: "25", STOP_SECONDS: "8"}
    assert cluster.recording().scenario.recorded.evictions == 1


def test_each_pod_of_a_job_runs_as_long_as_it_did_after_its_bind(cluster):
    job, spec = document("batch/v1", "Job", "nightly-1", {}), pod_spec(restartPolicy="Never")
    cluster.put(10, pod("a", spec, job, created=10), pod("b", spec, job, created=10))
    cluster.put(40, pod("a", spec, job, created=10, bound=40), pod("b", spec, job, created=10, bound=40))
    cluster.put(100, done := pod("a", spec, job, created=10, bound=40, finished=100))
    cluster.delete(900, done)
    runs = [(event["at"], event["run"]["kind"], event.get("seconds")) for event in cluster.events()]
    assert runs == [(10, "Job", 60), (10, "Job", None)]


def test_a_pod_that_ran_at_the_start_ends_when_it_did(cluster):
    cluster.put(-1, pod("old", created=-500, bound=-490), pod("done", created=-90, bound=-90, finished=-30))
    cluster.delete(70, pod("old"))
    assert [found["metadata"]["name"] for found in cluster.objects("Pod")] == ["old"]
    assert cluster.events() == [{"at": 70, "delete": "Pod/old"}]


def test_a_pod_of_an_unknown_operator_gets_a_controller_and_a_name_of_its_own(cluster):
    kafka = document("kafka.example/v1", "PodSet", "kafka", {})
    cluster.put(-1, first := pod("kafka-0", owner=kafka, bound=-1))
    cluster.delete(10, first)
    cluster.put(12, pod("kafka-0", owner=kafka, created=12, uid="second"))
    assert cluster.objects("ReplicaSet")[0]["spec"]["replicas"] == 1
    gone, again = cluster.events()
    assert (gone["delete"], again["apply"]["metadata"]["name"]) == ("ReplicaSet/kafka-0", "kafka-0-2")


def test_a_replica_set_of_an_unknown_operator_is_scaled(cluster):
    rollout = workload("Deployment", "web", 2) | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}
    cluster.put(-1, owner := replica_set(rollout, "a"), pod("a", owner=owner))
    cluster.put(10, owner | {"spec": owner["spec"] | {"replicas": 0}})
    assert len(cluster.objects("ReplicaSet")) == 1
    assert cluster.events() == [{"at": 10, "scale": "ReplicaSet/web-a", "replicas": 0}]


def test_a_gated_pod_counts_from_when_it_is_let_through(cluster):
    cluster.put(10, pod("a", pod_spec(schedulingGates=[{"name": "queue"}]), created=10))
    cluster.put(200, pod("a", created=10))
    assert [event["at"] for event in cluster.events()] == [200]


def test_pods_that_need_no_node_of_ours_are_left_out(cluster):
    web = workload("Deployment", "web", 1)
    cluster.put(-1, web, owner := replica_set(web, "a"), pod("a", pod_spec(schedulerName="fargate-scheduler"), owner))
    cluster.put(-1, pod("static", owner=document("v1", "Node", "node-1", {})))
    assert not cluster.objects("Deployment") + cluster.objects("Pod") + cluster.objects("ReplicaSet")


def test_a_new_list_makes_up_for_a_dropped_watch(cluster):
    cluster.put(10, pod("lost", created=10, bound=10))
    cluster.put(300, missed := pod("missed", created=100, bound=120, finished=150))
    cluster.recorder.observe_list(START + 300, resources.PODS, {missed["metadata"]["uid"]})
    assert [(event["at"], event["seconds"]) for event in cluster.events()] == [(10, 290), (100, 30)]
