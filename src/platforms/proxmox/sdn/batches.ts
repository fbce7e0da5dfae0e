// Applying reloads the network of every node, so the networks that the CLI works on together are applied together.

import { messageOf } from '../../../schema/problem.ts';
import { pause } from '../../shared/waiting.ts';
import type { Task } from '../../task.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { perform } from '../wire/perform.ts';
import { isTaskId, readLog } from '../wire/tasks.ts';
import type { Parts } from './parts.ts';
import { networkIn, partsOf } from './parts.ts';
import { describePending, readPending, readStored, stage } from './stage.ts';

/** The CLI starts resources that wait for nothing well within this. */
const GATHERING_MS = 500;

interface Order {
  readonly name: string;
  readonly wanted: Parts | undefined;
  readonly task: Task;
  /** Set where this one alone could not be staged. */
  failure?: unknown;
}

export class Batches {
  #open: { readonly orders: Order[]; readonly done: Promise<string[]> } | undefined;

  constructor(private readonly cluster: Cluster) {}

  /** Returns the log of applying. If the change is not applied, the stored configuration is as it was. */
  async apply(order: Order): Promise<string[]> {
    if (!this.#open) {
      const orders: Order[] = [];
      this.#open = { orders, done: this.#gatherAndRun(orders, order.task) };
    }
    const { orders, done } = this.#open;
    orders.push(order);
    const log = await done;
    if (order.failure) throw order.failure;
    return log;
  }

  #gatherAndRun(orders: Order[], task: Task): Promise<string[]> {
    const { cluster } = this;
    // What is staged must be applied or taken back, whatever happens to the resource that came first.
    const { lifetime } = cluster.api;
    return cluster.inTurn(
      'sdn',
      async () => {
        for (let count = -1; count !== orders.length; await pause(GATHERING_MS, lifetime)) count = orders.length;
        if (this.#open?.orders === orders) this.#open = undefined;
        task.signal.throwIfAborted();
        return run(cluster, orders, { ...task, signal: lifetime });
      },
      lifetime,
    );
  }
}

async function run(cluster: Cluster, orders: readonly Order[], task: Task): Promise<string[]> {
  const refuseOthers = async (): Promise<void> => {
    const others = (await readPending(cluster, task.signal)).filter(
      ({ owner }) => !orders.some(({ name }) => name === owner),
    );
    if (others.length > 0) throw new Error(describePending(others));
  };
  await refuseOthers();
  const undoing: (() => Promise<void>)[] = [];
  for (const order of orders) {
    const { name, wanted } = order;
    const before = await readStored(cluster, name, task.signal);
    const undo = (): Promise<void> =>
      stage(cluster, name, before.vnet && partsOf(networkIn(name, before, false)), task).catch((error) =>
        order.task.warn(`Its edits are still pending in SDN. ${messageOf(error)}`),
      );
    try {
      await stage(cluster, name, wanted, task);
      undoing.push(undo);
    } catch (error) {
      order.failure = error;
      await undo();
    }
  }
  if (undoing.length === 0) return [];
  try {
    await refuseOthers();
  } catch (error) {
    for (const undo of undoing) await undo();
    throw error;
  }
  const upid = await perform(cluster.api, { method: 'PUT', path: '/cluster/sdn' }, task);
  return isTaskId(upid) ? readLog(cluster.api, upid, task.signal) : [];
}
