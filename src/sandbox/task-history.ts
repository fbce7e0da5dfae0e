import { Faults } from './faults.ts';
import type { TaskFault } from './types.ts';

export interface Task {
  upid: string;
  node: string;
  pid: number;
  pstart: number;
  starttime: number;
  endtime?: number;
  type: string;
  id: string;
  /** A user, or `user!token`. */
  owner: string;
  log: string[];
  exitStatus?: string;
  finished: Promise<void>;
  interrupt(): void;
}

const HISTORY_LIMIT = 50_000;

export function succeeded(task: Task): boolean {
  return task.exitStatus === 'OK' || /^WARNINGS: \d+$/.test(task.exitStatus ?? '');
}

export class TaskHistory {
  readonly faults = new Faults<TaskFault>();
  readonly #tasks = new Map<string, Task>();
  readonly #byId = new Map<string, Set<Task>>();
  #lastPid = 1000;

  nextPid(): number {
    return ++this.#lastPid;
  }

  get(upid: string): Task | undefined {
    return this.#tasks.get(upid);
  }

  /** Oldest first. */
  all(): Task[] {
    return [...this.#tasks.values()];
  }

  /** Those that concern one VM, oldest first. */
  about(vmid: number | string): Task[] {
    return [...(this.#byId.get(String(vmid)) ?? [])];
  }

  add(task: Task): void {
    this.#tasks.set(task.upid, task);
    this.#byId.set(task.id, (this.#byId.get(task.id) ?? new Set<Task>()).add(task));
    if (this.#tasks.size > HISTORY_LIMIT) this.#forgetOldest();
  }

  #forgetOldest(): void {
    for (const task of this.#tasks.values()) {
      if (task.exitStatus === undefined) continue;
      this.#tasks.delete(task.upid);
      const related = this.#byId.get(task.id);
      related?.delete(task);
      if (related?.size === 0) this.#byId.delete(task.id);
      return;
    }
  }
}
