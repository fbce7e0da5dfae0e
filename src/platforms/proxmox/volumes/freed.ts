// Where a storage keeps no time of creation, only the task logs show that a volume was deleted and its name given out
// again. The trait `freed` is the place in those logs from which a deletion of the volume counts.

import type { Mark } from '../../../guests/volumes.ts';
import type { Cluster } from '../cluster/cluster.ts';
import type { Listed } from '../cluster/storage.ts';
import { byBeginning, listTasks, type PastTask, readLog, taskSubject } from '../wire/tasks.ts';
import { storageOf } from './names.ts';

/** In seconds, between the clocks of two nodes. */
export const CLOCK_SLACK = 2;

/** The node and the process id order the tasks of one second. The rest of a task's id names a user. */
function placeOf({ began, upid }: PastTask): PastTask {
  return { began, upid: upid.split(':', 3).join(':'), ended: 0 };
}

function traitAt({ began, upid }: PastTask): Mark {
  return { freed: `${began}@${upid}` };
}

/** Conflicts with `last` only if the volume has been deleted since. */
export async function freedTrait(
  cluster: Cluster,
  { volume, owner }: Listed,
  nodes: readonly string[],
  last: Mark | undefined,
  signal: AbortSignal,
): Promise<Mark> {
  if (last && !last.freed) return {};
  const [began = cluster.api.serverTime() - CLOCK_SLACK, upid = ''] = last?.freed?.split('@') ?? [];
  const start = { began: Number(began), upid, ended: 0 };
  const lists = await Promise.all(
    nodes.map((node) => listTasks(cluster.api, node, { typefilter: 'imgdel', since: start.began }, signal)),
  );
  const later = lists
    .flat()
    .filter((task) => taskSubject(task.upid) === `${owner}@${storageOf(volume)}`)
    .filter((task) => placeOf(task).upid !== upid && byBeginning(placeOf(task), start) > 0)
    .sort(byBeginning);
  if (!last) return traitAt(placeOf(later.at(-1) ?? start));

  for (const task of later.filter((each) => each.ended && !cluster.api.knownTasks.has(each.upid))) {
    if ((await readLog(cluster.api, task.upid, signal)).includes(`Removed volume '${volume}'`))
      return traitAt(placeOf(task));
  }
  return traitAt(start);
}
