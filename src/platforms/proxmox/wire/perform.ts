// Writes, seen through to their end.
//
// A write that ran into a lock or got no worker did nothing, and is tried again for as long as the caller's time allows. A write whose
// reply was lost is looked for first, and sent again only if there is no trace of it. That is safe even if the first
// is still queued, because every write given to `perform` is idempotent or guarded by a digest, an id or a name.

import { messageOf } from '../../../schema/problem.ts';
import { pause, retry, withGrace } from '../../shared/waiting.ts';
import type { Task } from '../../task.ts';
import type { Api, Request } from './client.ts';
import { isLocked, lostItsWorker, mayHaveRun, says } from './errors.ts';
import { awaitTask, findTask, isRunning, isTaskId, type TaskKind } from './tasks.ts';

const MOST_LOST_REPLIES = 4;
const TIME_TO_SHOW_MS = 1000;

export interface Write extends Request {
  /** How to find the task that the request starts. */
  readonly task?: TaskKind;
  /**
   * Whether things are as the write leaves them. Tasks are dated in whole seconds, so one that has ended may be an
   * earlier run's. Only for a write that does no harm if it is repeated.
   */
  isInEffect?(signal: AbortSignal): Promise<boolean>;
  /** The reply does not name the task. */
  readonly hidesTask?: boolean;
  /** For a write whose task cannot be told from others: whether it has left its mark. */
  tookEffect?(signal: AbortSignal): Promise<boolean>;
  /** The error that a second attempt gets if the first went through. */
  readonly doneIf?: RegExp;
  /** The task is long, and undoes its work when it is stopped. */
  readonly cancellable?: boolean;
  /** Losing its worker would leave a lock that only root can lift. So it starts while no task of ours can end. */
  readonly startsAlone?: boolean;
  /** The request itself takes the guest's id, so it cannot be sent again for want of a worker. */
  readonly takesIdFirst?: boolean;
}

async function taskOfLost(api: Api, write: Write, since: number, signal: AbortSignal): Promise<string | undefined> {
  const upid = write.task && (await findTask(api, write.task, since, signal));
  if (!upid || !write.isInEffect) return upid;
  return (await isRunning(api, upid, signal)) || (await write.isInEffect(signal)) ? upid : undefined;
}

/** Returns the reply, which for a task is its id. Undefined where the write went through but its reply was lost. */
export function perform(api: Api, write: Write, { signal, warn }: Task): Promise<unknown> {
  let lostReplies = 0;

  const deliver = (late: AbortSignal): Promise<unknown> => {
    const since = api.serverTime();
    let traceless: unknown;
    const send = async (): Promise<unknown> => {
      try {
        // An upload that is cut short leaves nothing behind, so it needs no grace.
        const reply = await api.send(write, write.upload ? signal : late);
        return write.hidesTask && write.task ? await findTask(api, write.task, since, late) : reply;
      } catch (error) {
        if (!mayHaveRun(error)) throw error;
        await pause(TIME_TO_SHOW_MS * ++lostReplies, late);
        const upid = await taskOfLost(api, write, since, late);
        if (upid || (await write.tookEffect?.(late))) return upid;
        traceless = error;
        throw error;
      }
    };
    return retry(send, { signal, firstMs: 0, when: (error) => error === traceless && lostReplies < MOST_LOST_REPLIES });
  };

  const attempt = async (): Promise<unknown> => {
    signal.throwIfAborted();
    await api.turns.begin(write.startsAlone ?? false, signal);
    api.noteWrite(write.path);
    try {
      return await withGrace(signal, async (late) => {
        const reply = await deliver(late).finally(() => {
          if (write.startsAlone) api.turns.hasStarted();
        });
        const cancel = write.cancellable ? signal : undefined;
        for (const warning of isTaskId(reply) ? await awaitTask(api, reply, late, cancel) : []) warn(warning);
        return reply;
      });
    } catch (error) {
      if (lostReplies > 0 && write.doneIf && says(error, write.doneIf)) return undefined;
      if (isLocked(error)) api.log(`Waiting for a lock: ${messageOf(error)}`);
      throw error;
    } finally {
      api.noteWrite(write.path);
      api.turns.end();
    }
  };
  return retry(attempt, {
    signal,
    when: (error) => isLocked(error) || (lostItsWorker(error) && !write.startsAlone && !write.takesIdFirst),
  });
}
