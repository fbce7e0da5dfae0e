// Work that waits for other work, as in the CLIs' graphs.
import { Halted } from './provider-run.ts';
import type { Random } from './random.ts';

export interface Node {
  waitsFor: Set<Node>;
  work(): Promise<void>;
}

export function hasCycle(nodes: Node[]) {
  const done = new Set<Node>();
  for (let before = -1; before < done.size; ) {
    before = done.size;
    for (const node of nodes) if ([...node.waitsFor].every((each) => done.has(each))) done.add(node);
  }
  return done.size < nodes.length;
}

/** Runs at once all that can run, starting in a random order. What waits for a node that halted is left out. */
export async function walk(nodes: Node[], random: Random) {
  const started = new Map<Node, Promise<void>>();
  const start = (node: Node): Promise<void> => {
    if (!started.has(node)) started.set(node, Promise.all([...node.waitsFor].map(start)).then(node.work));
    return started.get(node);
  };
  const shuffled = nodes.map((node) => ({ node, rank: random.fraction() })).sort((a, b) => a.rank - b.rank);
  for (const result of await Promise.allSettled(shuffled.map(({ node }) => start(node)))) {
    if (result.status === 'rejected' && !(result.reason instanceof Halted)) throw result.reason;
  }
}
