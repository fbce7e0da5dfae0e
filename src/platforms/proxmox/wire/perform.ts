// Writes, seen through to their end.
//
// A write that ran into a lock did nothing, and is tried again for as long as the caller's time allows. A write whose
// reply was lost is looked for first, and sent again only if there is no trace of it. That is safe even if the first
// is still queued, because every write given to `perform` is idempotent or guarded by a digest, an id or a name.

import { withGrace } from '../../shared/grace.ts';
import type { Api, Request } from './client.ts';
import { type ApiError, isLocked, mayHaveRun, says } from './errors.ts';
import { awaitTask, findTask, isTaskId, type TaskKind } from './tasks.ts';
import { backOff, pause } from './waiting.ts';

const MOST_LOST_REPLIES = 4;
const TIME_TO_SHOW_MS = 1000;

export interface Write extends Request {
  /** How to find the task that the request starts. */
  readonly task?: TaskKind;
  /** For a write whose task cannot be told from others: whether it has left its mark. */
  tookEffect?(signal: AbortSignal): Promise<boolean>;
  /** The error that a second attempt gets if the first went through. */
  readonly doneIf?: RegExp;
  /** The task is long, and undoes its work when it is stopped. */
  readonly cancellable?: boolean;
}

/** Returns the reply, which for a task is its id. Undefined where the write went through but its reply was lost. */
export async function perform(api: Api, write: Write, signal: AbortSignal): Promise<unknown> {
  const history = { lostReplies: 0 };
  for (let attempt = 0; ; attempt++) {
    signal.throwIfAborted();
    api.writes++;
    api.writing++;
    try {
      return await withGrace(signal, async (late) => {
        const reply = await deliver(api, write, history, signal, late);
        if (isTaskId(reply)) await awaitTask(api, reply, late, write.cancellable ? signal : undefined);
        return reply;
      });
    } catch (error) {
      if (history.lostReplies > 0 && write.doneIf && says(error, write.doneIf)) return undefined;
      if (!isLocked(error)) throw error;
      api.log(`Waiting for a lock: ${(error as ApiError).message}`);
      await backOff(attempt, signal).catch(() => Promise.reject(error));
    } finally {
      api.writes++;
      api.writing--;
    }
  }
}

async function deliver(
  api: Api,
  write: Write,
  history: { lostReplies: number },
  signal: AbortSignal,
  late: AbortSignal,
): Promise<unknown> {
  const since = api.serverTime();
  for (;;) {
    try {
      // An upload that is cut short leaves nothing behind, so it needs no grace.
      return await api.send(write, write.upload ? signal : late);
    } catch (error) {
      if (!mayHaveRun(error)) throw error;
      history.lostReplies++;
      await pause(TIME_TO_SHOW_MS * history.lostReplies, late);
      const upid = write.task && (await findTask(api, write.task, since, late));
      if (upid || (await write.tookEffect?.(late))) return upid;
      if (history.lostReplies >= MOST_LOST_REPLIES || signal.aborted) throw error;
    }
  }
}
