"""The example cluster, checked offline against the schemas of Ray and of EC2. Nothing is started."""

import json
from importlib.resources import files
from pathlib import Path

import botocore.loaders
import botocore.model
import botocore.validate
import jsonschema
import pytest
import yaml

CLUSTER = yaml.safe_load((Path(__file__).parents[1] / "deploy/cluster.yaml").read_text())


def test_the_cluster_fits_the_schema_of_ray():
    jsonschema.validate(CLUSTER, json.loads((files("ray") / "autoscaler/ray-schema.json").read_text()))


@pytest.mark.parametrize("kind", CLUSTER["available_node_types"])
def test_each_node_has_a_disk_and_a_profile_as_ec2_spells_them(kind):
    node = CLUSTER["available_node_types"][kind]["node_config"]
    ec2 = botocore.model.ServiceModel(botocore.loaders.Loader().load_service_model("ec2", "service-2"))
    request = ec2.operation_model("RunInstances").input_shape
    botocore.validate.validate_parameters(node | {"MinCount": 1, "MaxCount": 1}, request)
    assert node["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"] >= 100
    assert node["IamInstanceProfile"]["Name"]


def test_no_mount_holds_the_venv_the_videos_or_the_caches():
    """`ray up` hashes every file below a mount."""
    for mount in CLUSTER["file_mounts"].values():
        assert not any(Path(large).is_relative_to(mount) for large in (".venv", "data", "stores", "runs"))
