import { messageOf } from '../../../schema/problem.ts';
import { poll, retry, withGrace } from '../../shared/waiting.ts';
import { type Data, dataAt, listAt, Ref, refAt, textAt, type Value } from './data.ts';
import { Fault, isFault } from './fault.ts';
import type { Properties } from './properties.ts';
import type { Session } from './session.ts';

/** How long an interrupted task may take to stop or finish, so that its outcome is known. */
const GRACE_MS = 30_000;
/** How long the server may be out of reach while a task runs. */
const OUTAGE_MS = 60_000;
const SLOW_MS = 2000;
/** Asking for one of these twice does no harm, and their callers expect the fault that the second may give. */
const REPEATABLE =
  /^(PowerOnVM|PowerOffVM|Destroy|SearchDatastore(SubFolders)?|DeleteVirtualDisk|DeleteDatastoreFile)_Task$/;

export interface TaskOptions {
  readonly signal: AbortSignal;
  /** Called between polls once the task is slow. If it throws, the task is cancelled. */
  readonly whileSlow?: () => Promise<void>;
}

export class Tasks {
  constructor(
    private readonly session: Session,
    private readonly properties: Properties,
    private readonly log: (message: string) => void,
  ) {}

  /** Starts a task and returns its result. A task that finishes in spite of an abort still returns it. */
  run(method: string, target: Ref, parameters: Data, options: TaskOptions): Promise<Value> {
    return this.whenIdle(target, options.signal, async () => {
      // Not abortable: without the reply there would be a task that nobody follows.
      const reply = await this.session
        .call(method, target, parameters, { repeatable: REPEATABLE.test(method) })
        .catch(async (error) => {
          if (!(error instanceof Fault)) await this.#outlastTasksOn(target, options.signal).catch(() => undefined);
          throw error;
        });
      const task = refAt(reply);
      if (!task) throw new Error(`vSphere started no task for ${method}.`);
      return this.#finish(method, task, options);
    });
  }

  /** Tries `work` again for as long as the server says that another task holds the object. */
  async whenIdle<T>(target: Ref, signal: AbortSignal, work: () => Promise<T>): Promise<T> {
    const when = (error: unknown): boolean => {
      if (!isFault(error, 'TaskInProgress')) return false;
      this.log(`${target.id} is busy with another task; waiting for it.`);
      return true;
    };
    signal.throwIfAborted();
    return retry(work, { when, signal, firstMs: 250 });
  }

  /** After a lost reply our task may be any of these. Once they have ended, what the caller reads is final. */
  async #outlastTasksOn(target: Ref, signal: AbortSignal): Promise<void> {
    if (!['VirtualMachine', 'Folder'].includes(target.type)) return;
    await withGrace(signal, async (late) => {
      const tasks = listAt(await this.properties.read(target, ['recentTask'], late), 'recentTask');
      const ends = tasks.map((task) => task instanceof Ref && this.#outcome(task.id, task, { signal: late }));
      await Promise.allSettled(ends);
    });
  }

  async #finish(method: string, task: Ref, options: TaskOptions): Promise<Value> {
    let info: Data;
    try {
      info = await this.#outcome(method, task, options);
    } catch (error) {
      const signal = AbortSignal.timeout(GRACE_MS);
      // Many tasks cannot be cancelled; the outcome tells.
      await this.session.call('CancelTask', task, {}, { signal }).catch(() => undefined);
      info = await this.#outcome(method, task, { signal }).catch(() => {
        throw new Error(`${method} may still be running in vSphere, as ${task.id}. ${messageOf(error)}`, {
          cause: error,
        });
      });
      if (info.state !== 'success') throw error;
    }
    if (info.state === 'success') return info.result;
    throw new Fault(method, dataAt(info, 'error', 'fault'), textAt(info, 'error', 'localizedMessage'));
  }

  #outcome(method: string, task: Ref, { signal, whileSlow }: TaskOptions): Promise<Data> {
    const started = Date.now();
    let answered = started;
    let progress: string | undefined;
    const ask = async (): Promise<Data | undefined> => {
      const values = await this.properties.read(task, ['info'], signal).catch((error): Data => {
        if (signal.aborted || error instanceof Fault || Date.now() - answered > OUTAGE_MS) throw error;
        return {};
      });
      if (!values) throw new Error(`vSphere has forgotten ${task.id}, so the outcome of ${method} is unknown.`);
      const info = dataAt(values, 'info');
      if (info?.state === 'success' || info?.state === 'error') return info;
      if (info) {
        answered = Date.now();
        if (info.progress && info.progress !== progress) this.log(`${method} is at ${info.progress}%.`);
        progress = textAt(info, 'progress');
        if (answered - started > SLOW_MS) await whileSlow?.();
      }
      return undefined;
    };
    return poll(ask, { signal, longestMs: 500 });
  }
}
