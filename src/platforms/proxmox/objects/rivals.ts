// Proxmox VE cannot store a file "unless it exists", so two runs that find a name free at one moment both write it.
// Afterwards each reads the other's task, and by the same rule only the last to write keeps the file.

import { pause, poll, withGrace } from '../../shared/waiting.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { type Located, refOn } from '../cluster/storage.ts';
import { byBeginning, isTaskId, listTasks, type PastTask, readLog, taskNode, taskType } from '../wire/tasks.ts';
import { taken } from './volumes.ts';

// For the task of a run that found the name free just before our file appeared.
const TIME_TO_SHOW_MS = 150;
// A task names its file once it has verified it.
const TIME_TO_NAME_MS = 5000;

/** `upid` is the task that wrote the file, and `since` a time before it began. */
export async function refuseIfOverwritten(
  cluster: Cluster,
  { node, volume }: Located,
  upid: unknown,
  since: number,
  signal: AbortSignal,
): Promise<void> {
  const { api } = cluster;
  if (!isTaskId(upid)) return;
  const isLast = async (late: AbortSignal): Promise<boolean> => {
    const { host } = await refOn(cluster, node, volume, late);
    const targetOf = async (task: string): Promise<string | undefined> => {
      const log = (await readLog(api, task, late)).join('\n');
      const file = /^(?:target file:|downloading \S+ to) (.+)$/m.exec(log)?.[1];
      return file && `${host ? (/^target node: (.+)$/m.exec(log)?.[1] ?? taskNode(task)) : ''}:${file}`;
    };
    const target = await targetOf(upid);
    // A download finds the right file there already, and leaves it.
    if (!target) return false;
    const nodes = [...new Set([taskNode(upid), node])];
    const ask = async (elapsedMs: number): Promise<boolean | undefined> => {
      const lists = nodes.flatMap((each) =>
        ['imgcopy', 'download'].map((typefilter) => listTasks(api, each, { typefilter, since }, late)),
      );
      const writers: PastTask[] = [];
      for (const task of (await Promise.all(lists)).flat()) {
        if (task.upid !== upid && api.knownTasks.has(task.upid)) continue;
        const its: string | undefined = task.upid === upid ? target : await targetOf(task.upid);
        if (!task.ended && (its === target || (!its && elapsedMs < TIME_TO_NAME_MS))) return undefined;
        if (its === target) writers.push(task);
      }
      const [last, previous] = writers.sort((a, b) => b.ended - a.ended || byBeginning(b, a));
      // Downloads need not end in the order in which they began, so within one second nothing tells.
      const isTie = previous && last?.ended === previous.ended && taskType(upid) === 'download';
      return !isTie && (last?.upid ?? upid) === upid;
    };
    await pause(TIME_TO_SHOW_MS, late);
    return poll(ask, { signal: late });
  };
  // The file is stored, so logs that cannot be read must not keep it out of state.
  if (!(await withGrace(signal, isLast).catch(() => true))) throw taken(volume);
}
