import type { Caller } from '../access/caller.ts';
import type { Cluster } from '../cluster.ts';
import { ApiError, fail, rejectParams, TransportError } from '../errors.ts';
import { directJob } from '../job.ts';
import { verify } from '../schema/spec.ts';
import type { ReceivedFile } from '../storage/receive.ts';
import { accessRoutes } from './access.ts';
import { agentRoutes } from './agent.ts';
import { backupRoutes } from './backup.ts';
import { clusterRoutes } from './cluster.ts';
import { containerRoutes } from './containers.ts';
import { contentRoutes } from './content.ts';
import { firewallRoutes } from './firewall.ts';
import { firewallNameRoutes } from './firewall-names.ts';
import { haRoutes } from './ha.ts';
import { haRuleRoutes } from './ha-rules.ts';
import { mappingRoutes } from './mappings.ts';
import { migrationRoutes } from './migration.ts';
import { nodeRoutes } from './nodes.ts';
import { poolRoutes } from './pools.ts';
import { powerRoutes } from './power.ts';
import { Params, type Route } from './route.ts';
import { sdnRoutes } from './sdn.ts';
import { snapshotRoutes } from './snapshots.ts';
import { storageRoutes } from './storage.ts';
import { storageDefinitionRoutes } from './storage-definitions.ts';
import { taskRoutes } from './tasks.ts';
import { userRoutes } from './users.ts';
import { vmRoutes } from './vms.ts';

export const ROUTES: Route[] = [
  ...taskRoutes,
  ...vmRoutes,
  ...powerRoutes,
  ...containerRoutes,
  ...agentRoutes,
  ...clusterRoutes,
  ...snapshotRoutes,
  ...migrationRoutes,
  ...storageRoutes,
  ...contentRoutes,
  ...nodeRoutes,
  ...haRoutes,
  ...mappingRoutes,
  ...poolRoutes,
  ...accessRoutes,
  ...userRoutes,
  ...storageDefinitionRoutes,
  ...haRuleRoutes,
  ...firewallRoutes,
  ...firewallNameRoutes,
  ...sdnRoutes,
  ...backupRoutes,
];

export interface ApiRequest {
  method: string;
  path: string;
  params: Record<string, unknown>;
  file?: ReceivedFile;
}

export function findRoute(method: string, path: string): Route | undefined {
  const line = `${method} ${path}`;
  return ROUTES.find(({ pattern }) => pattern.test(line));
}

function nodeFor(cluster: Cluster, name: string | undefined): string {
  if (name === undefined || name === 'localhost') return cluster.entryNode;
  const node =
    cluster.nodes.get(name) ??
    fail(`hostname lookup '${name}' failed - failed to get address info for: ${name}: Name or service not known`);
  if (!node.online) throw new TransportError(595, 'Connection refused');
  return name;
}

export async function dispatch(cluster: Cluster, caller: Caller, request: ApiRequest): Promise<unknown> {
  const { method, path } = request;
  const route = findRoute(method, path);
  if (!route) throw new ApiError(501, `Method '${method} ${path}' not implemented`);
  const fromPath = route.pattern.exec(`${method} ${path}`)?.groups ?? {};
  for (const [name, value] of Object.entries(fromPath)) {
    if (String(request.params[name] ?? value) !== value) {
      rejectParams({ [name]: 'duplicate parameter (already defined in URI) with conflicting values!' });
    }
  }
  const values = { ...request.params, ...fromPath };
  const node = nodeFor(cluster, route.unproxied ? undefined : fromPath.node);
  const tooNew = cluster.release.unknownParameters.filter((name) => name in values);
  verify({}, Object.fromEntries(tooNew.map((name) => [name, values[name]])));
  verify(route.params, values);
  const params = new Params(values, request.file);
  if (route.need) {
    const [aclPath, ...privileges] = route.need;
    caller.need(
      aclPath.replace(/\{(\w+)\}/g, (_, name: string) => params.text(name)),
      ...privileges,
    );
  }
  if (method !== 'GET' && !route.anonymous && !cluster.quorate) fail('cluster not ready - no quorum?');
  const answer = (): unknown => route.handle(directJob(cluster, node, caller), params);
  const takesWorker = caller !== cluster.access.root && (method !== 'GET' || /\/(agent\/|status\/current)/.test(path));
  return (await (takesWorker ? cluster.workers.run(node, answer) : answer())) ?? null;
}
