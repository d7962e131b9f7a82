# A static job of 2 pods, with nothing but what it needs. deploy/chart/ has the rest, and elastic jobs.
#
#   roundel keygen key && kubectl create secret generic train-key --from-file=key
#   kubectl apply -f deploy/job.yaml
#   kubectl logs -f -l job-name=train --prefix

# It gives each pod a name, such as train-1.train.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0  # A static job needs all of its pods.
  template:
    spec:
      subdomain: train  # The Service's name.
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
      containers:
        - name: worker
          image: roundel  # Yours, made FROM that of deploy/Dockerfile.
          imagePullPolicy: IfNotPresent
          # The number is `completions`, and your command follows the dashes.
          command: [roundel, pod, --pods, "2", --, roundel-bench, --max-bytes, 1M]
          # resources: {limits: {nvidia.com/gpu: 8}}  # Each GPU gets a worker.
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
          volumeMounts:
            - {name: key, mountPath: /etc/roundel, readOnly: true}
      volumes:
        - name: key
          secret: {secretName: train-key, defaultMode: 0440}
