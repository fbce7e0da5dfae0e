import type { Params } from '../../remote.ts';
import { titleOf } from '../cluster/vms.ts';
import { taskType } from '../wire/tasks.ts';
import type { Editor } from './editor.ts';
import { awaitStatus } from './power.ts';

// The HA manager looks for work every ten seconds, and ignores what its rules forbid without a word.
const HA_PATIENCE_MS = 60_000;

/** Returns once the guest is on `target`, where the editor then follows it. */
export async function migrateTo(editor: Editor, target: string, params: Params): Promise<void> {
  const { cluster, signal } = editor;
  const upid = await editor.send('/migrate', ['qmigrate', 'vzmigrate', 'hamigrate'], {
    method: 'POST',
    params: { target, ...params },
    cancellable: true,
  });
  let lastSignMs = 0;
  const { node } = await awaitStatus(cluster, editor.vm.id, signal, (status, elapsedMs) => {
    if (status.lock !== '' || /migrate|relocate/.test(status.haState ?? '')) lastSignMs = elapsedMs;
    else if (status.node === target || taskType(upid) !== 'hamigrate') return true;
    return elapsedMs - lastSignMs > HA_PATIENCE_MS;
  });
  await editor.reload(node);
  if (node !== target) {
    throw new Error(
      `${titleOf(editor.vm)} is still on ${node}. See its tasks, and whether its HA rules allow ${target}.`,
    );
  }
}
