import type { Spec } from '../../../guests/spec.ts';
import { nicsIn } from '../../../guests/spec.ts';
import type { Cluster } from '../cluster/cluster.ts';

export async function hasNetworks(
  cluster: Cluster,
  node: string,
  desired: Spec,
  signal: AbortSignal,
): Promise<boolean> {
  const bridges = Object.values(nicsIn(desired)).flatMap(({ network }) => network || []);
  const networks = bridges.length > 0 ? await cluster.on(node).networks.lately(signal) : [];
  return bridges.every((bridge) => networks.some(({ name }) => name === bridge));
}

/** The guest's host if that `fits`, else the first node that does. Where none does, the checks say why. */
export async function chooseNode(
  cluster: Cluster,
  { vm: { host } }: Spec,
  fits: (node: string) => Promise<boolean>,
  signal: AbortSignal,
): Promise<string> {
  const online = await cluster.onlineNodes(signal);
  const candidates = [...new Set(host ? [host, ...online] : online)];
  for (const node of candidates.length > 1 ? candidates : []) if (await fits(node)) return node;
  const [first] = candidates;
  if (first === undefined) throw new Error('No node of the cluster is online.');
  return first;
}
