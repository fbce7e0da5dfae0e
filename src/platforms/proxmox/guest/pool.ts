import { Refusal } from '../../../schema/problem.ts';
import { path } from '../wire/client.ts';
import { says } from '../wire/errors.ts';
import { perform } from '../wire/perform.ts';
import type { Editor } from './editor.ts';

export function blamingPool(error: unknown): never {
  if (!says(error, /pool '.*' does not exist/)) throw error;
  throw new Refusal({ path: ['proxmox', 'pool'], message: 'There is no such pool. Make it, or name one that exists.' });
}

export async function changePool({ cluster, vm, signal, task }: Editor, from: string, to: string): Promise<void> {
  // Leaving one pool before joining the next would lose the rights that came with it, so that is the last resort.
  const canMove = await cluster.isAtLeast(8, 1, signal);
  const change = (pool: string, params: Readonly<Record<string, boolean>>): Promise<unknown> =>
    perform(
      cluster.api,
      {
        method: 'PUT',
        path: canMove ? '/pools' : path`/pools/${pool}`,
        params: { poolid: canMove ? pool : undefined, vms: vm.id, ...params },
        doneIf: /is (not|already) a pool member/,
      },
      task,
    );
  if (from && !(to && canMove)) await change(from, { delete: true });
  if (to) await change(to, canMove ? { 'allow-move': true } : {}).catch(blamingPool);
  await cluster.index.fresh(signal);
}
