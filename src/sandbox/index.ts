import { Cluster } from './cluster.ts';
import { controlsOf, SANDBOX_USER } from './controls.ts';
import { DEFAULT_STORAGES, setUpDefaultCluster } from './default-cluster.ts';
import { exchange } from './http/exchange.ts';
import { listen } from './http/server.ts';
import type { Credentials, LoggedRequest, Sandbox, SandboxOptions } from './types.ts';

export type * from './types.ts';

/** Starts a simulated Proxmox VE cluster on loopback. Its state lives in memory until it is closed. */
export async function startSandbox(options: SandboxOptions = {}): Promise<Sandbox> {
  const cluster = new Cluster(options);
  for (const storage of options.storages ?? DEFAULT_STORAGES) cluster.storages.define(storage);
  const controls = controlsOf(cluster);
  const tokens = options.bare ? { apiToken: '', rootToken: '' } : await setUpDefaultCluster(cluster, controls);
  const requests: LoggedRequest[] = [];
  const log = (request: LoggedRequest): void => {
    if (options.keepRequests !== false) requests.push(request);
    options.onRequest?.(request);
  };
  const listener = await listen(options.port ?? 0, (request) => exchange(cluster, request, log)).catch((error) => {
    cluster.time.stop();
    throw error;
  });
  cluster.fingerprint = listener.fingerprint;
  const credentials = (username: string): Credentials => ({
    username,
    password: cluster.access.users.get(username)?.password ?? '',
  });
  return {
    ...controls,
    ...tokens,
    ...listener,
    user: credentials(SANDBOX_USER),
    root: credentials('root@pam'),
    requests,
    close() {
      for (const task of cluster.tasks.all()) if (task.exitStatus === undefined) task.interrupt();
      cluster.time.stop();
      return listener.close();
    },
  };
}
