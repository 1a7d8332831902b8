# One extraction as a KubeRay job, on GPU pods that are added as it asks for them.
# NOT RUN: this is an example, and it has not been applied to a Kubernetes cluster. See docs/cluster.md.
#
# It needs KubeRay 1.5.1 or newer, an image with `pip install '.[cotracker,s3]'` in place of FSAR_IMAGE,
# and a ReadWriteMany claim named `shared` that holds the videos. Then:
#   kubectl apply -f deploy/rayjob.yaml
#   kubectl logs -f job/fsar-extract
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: fsar-extract
spec:
  entrypoint: >-
    python -m fsar.jobs.extract ssv2 --data /shared/ssv2 --cache /shared/stores/ssv2 --device cuda
  backoffLimit: 2  # each attempt resumes from the committed shards
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: head
              image: FSAR_IMAGE
              env: &environment
                - {name: HF_HOME, value: /shared/models}
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
          volumes: &volumes
            - name: shared
              persistentVolumeClaim: {claimName: shared}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: worker
                image: FSAR_IMAGE
                env: *environment
                resources:
                  limits: {cpu: "12", memory: 32Gi, nvidia.com/gpu: 1}
                volumeMounts: *mounts
            volumes: *volumes
