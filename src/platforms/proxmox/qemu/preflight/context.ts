// What the look-ups of one proposal share.

import { listInWords, type Path, type Problem } from '../../../../schema/problem.ts';
import type { VmProposal } from '../../../vm-driver.ts';
import type { Cluster, Storage } from '../../cluster/cluster.ts';
import { chooseStorage, NoStorage } from '../../cluster/storage.ts';
import type { VmConfig } from '../../cluster/vms.ts';
import { rowsOf, textOf } from '../../wire/values.ts';
import type { Need } from '../privileges.ts';

/** A proposal in its surroundings. Each look-up adds to `problems` and `needs`. */
export interface Context extends VmProposal {
  readonly cluster: Cluster;
  readonly signal: AbortSignal;
  /** The VM as it is, or the source of its cloning. */
  readonly origin: VmConfig | undefined;
  /** Where the VM is or will be made, and where it is to run. */
  readonly nodes: readonly [first: string, last: string];
  readonly problems: Problem[];
  readonly needs: Need[];
}

export function quoted(names: readonly string[]): string {
  return listInWords(
    names.map((name) => `"${name}"`),
    'or',
  );
}

/** Notes the problem if there is no such storage, and the privilege to allocate on it if there is. */
export async function checkStorage(
  context: Context,
  node: string,
  named: string,
  path: Path,
): Promise<Storage | undefined> {
  try {
    const storage = await chooseStorage(context.cluster, node, 'images', named, context.signal);
    context.needs.push({ attribute: path, on: `/storage/${storage.name}`, privileges: ['Datastore.AllocateSpace'] });
    return storage;
  } catch (error) {
    if (!(error instanceof NoStorage)) throw error;
    context.problems.push({ path, message: error.message });
    return undefined;
  }
}

export async function isReplicated({ cluster, signal }: Context, id: string): Promise<boolean> {
  return rowsOf(await cluster.api.get('/cluster/replication', {}, signal)).some((job) => textOf(job.guest) === id);
}
