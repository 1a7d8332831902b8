# An autoscaling pool of spot GPUs on AWS, for Ray's cluster launcher (pip install boto3).
# NOT RUN: this is an example, and no such cluster has been started from it. See docs/cluster.md.
#
# Fill in each value in CAPITALS. Then, from the checkout:
#   pip wheel --no-deps --wheel-dir dist .
#   ray get-auth-token --generate
#   ray up deploy/cluster.yaml
#   ray dashboard deploy/cluster.yaml &
#   RAY_ADDRESS=http://127.0.0.1:8265 make submit DATASET=ssv2 DATA=/shared/ssv2 CACHE=/shared/stores/ssv2
#   ray down deploy/cluster.yaml
cluster_name: fsar
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  # The head runs the driver, so it is not a spot instance, and no worker is placed on it.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: UBUNTU_IMAGE_WITH_PYTHON_3_11_OR_NEWER
      # Its role starts EC2 instances, uses the cache's bucket, and has iam:PassRole for the workers' role.
      # The role that Ray would make lacks the last, so it could start no worker that has a profile.
      IamInstanceProfile: {Name: HEAD_PROFILE}
      # In GiB. An Ubuntu image's own 8 do not hold torch.
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    node_config:
      InstanceType: g6.4xlarge
      ImageId: THE_SAME_IMAGE_WITH_NVIDIA_DRIVERS
      # Its role may list, get, put and delete in the cache's bucket. Ray gives workers no role by itself.
      IamInstanceProfile: {Name: WORKER_PROFILE}
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

# Ray reads every file below a mount to hash it, whatever rsync_exclude says. So the nodes get a wheel, and
# not the checkout with its .venv, videos and caches.
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token
  ~/dist: dist

setup_commands:
  - sudo apt-get update && sudo apt-get install -y git nfs-common python3-venv
  # The videos, and the cache unless it is on S3, have the same path on every node.
  - sudo mkdir -p /shared && (mountpoint -q /shared || sudo mount -t nfs4 FILE_SERVER:/ /shared)
  - python3 -m venv ~/venv && ~/venv/bin/pip install "$(ls -t ~/dist/fsar-*.whl | head -1)[cotracker,s3]" boto3
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=$HOME/venv/bin:$PATH HF_HOME=/shared/models' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
