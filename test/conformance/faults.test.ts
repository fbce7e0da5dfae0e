// A fault at each request of an apply. By default a seeded sample of the (request, fault) pairs runs.
// STEADY_FAULTS=all runs every pair, a number runs that many per operation, and STEADY_SEED picks others.
// STEADY_FAULTS_MATCH keeps the pairs whose "fault at request" matches that expression.
import { createHash } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { CALAMITIES, faultsAt, type Mishap, type Point } from './faults/injection.ts';
import { type Operation, operations } from './faults/operations.ts';
import type { FaultProxy } from './faults/proxy.ts';
import { rig } from './faults/rig.ts';
import { Subject } from './faults/subject.ts';
import { platform } from './platform.ts';

const { STEADY_FAULTS: extent, STEADY_SEED: seed = '1', STEADY_FAULTS_MATCH: match = '' } = process.env;
const SAMPLE = extent === 'all' ? Number.POSITIVE_INFINITY : Number(extent ?? (platform.name === 'libvirt' ? 2 : 3));
const LANES = extent === 'all' ? 4 : 2;
const TEMPLATE = 'golden-for-faults';

/** One run. Reads are expected to be sent again, so one run takes the same fault at all of them. */
interface Trial {
  mishap: Mishap;
  targets: string[];
}

function trialsFor({ kind }: Operation, points: Point[]): Trial[] {
  const calamities = CALAMITIES.filter((each) => each !== 'kill' || kind === 'create');
  const pairs = points
    .flatMap((point, at) => {
      // Between two writes, one read is as good as another for ending the run.
      const endings = point.writes || points[at - 1]?.writes ? calamities : [];
      return [...faultsAt(point), ...endings].map((mishap) => ({
        point,
        mishap,
        isAlone: point.writes || endings.some((each) => each === mishap),
      }));
    })
    .filter(({ point, mishap }) => new RegExp(match).test(`${mishap} at ${point.id}`));
  const trials = new Map<string, Trial>();
  for (const { point, mishap, isAlone } of pairs) {
    const key = isAlone ? `${mishap} ${point.id}` : mishap;
    trials.set(key, { mishap, targets: [...(trials.get(key)?.targets ?? []), point.id] });
  }
  const rank = (key: string) => createHash('sha256').update(`${seed} ${key}`).digest().readUInt32BE();
  return [...trials].sort(([a], [b]) => rank(a) - rank(b)).map(([, trial]) => trial);
}

/** Runs trials one after another, on one VM for as long as that is fit for it. */
class Lane {
  #subject: Subject | undefined;

  constructor(
    private readonly operation: Operation,
    readonly proxy: FaultProxy,
  ) {}

  async run({ mishap, targets }: Partial<Trial>) {
    this.#subject ??= new Subject(this.operation, this.proxy, TEMPLATE);
    let isFit = false;
    try {
      const outcome = await this.#subject.undergo(mishap, targets);
      isFit = this.#subject.isReusable;
      return outcome;
    } finally {
      if (!isFit) await this.#retire();
    }
  }

  async close() {
    await this.#retire();
    this.proxy.close();
  }

  async #retire() {
    const subject = this.#subject;
    this.#subject = undefined;
    await subject?.cleanUp();
  }
}

describe.skipIf(rig.obstacle)('after a fault no disk is lost, state is true and the next apply converges', () => {
  beforeAll(() =>
    platform.makeTemplate({ name: TEMPLATE, cpus: 1, memoryMiB: 128, description: 'By hand', disks: 1, nics: 1 }),
  );
  afterAll(() => platform.outside.delete(TEMPLATE));

  test.concurrent.for(operations)('$title', { timeout: extent ? 120 * 60_000 : undefined }, async (operation) => {
    const lanes = await Promise.all(
      Array.from({ length: LANES }, async () => new Lane(operation, await rig.openProxy())),
    );
    const tally = { requests: 0, runs: 0, pairs: 0, survived: 0, notReached: 0 };
    const failures: string[] = [];
    try {
      const { points, errors } = await lanes[0].run({});
      expect(errors).toEqual([]);
      tally.requests = points.length;
      const waiting = trialsFor(operation, points).slice(0, SAMPLE);

      const judge = async (lane: Lane, trial: Trial) => {
        const { mishap, targets } = trial;
        tally.runs++;
        const { errors, hit } = await lane.run(trial);
        if (targets.length > 1 && errors.length > 0) {
          // Some read is not sent again, and the run ended there. Each half gets a run of its own.
          const half = Math.ceil(targets.length / 2);
          if (extent)
            waiting.push({ mishap, targets: targets.slice(0, half) }, { mishap, targets: targets.slice(half) });
          return;
        }
        const missed = targets.filter((target) => !hit.includes(target));
        if (targets.length > 1 && missed.length > 0 && hit.length > 0 && extent)
          waiting.push({ mishap, targets: missed });
        else tally.notReached += missed.length;
        tally.pairs += hit.length;
        if (errors.length === 0) tally.survived += hit.length;
      };
      const drain = async (lane: Lane) => {
        for (let trial = waiting.shift(); trial; trial = waiting.shift()) {
          const where = trial.targets.length > 3 ? `${trial.targets.length} reads` : trial.targets.join(', ');
          await judge(lane, trial).catch((error) => {
            const detail = error.showDiff ? `\nFound: ${JSON.stringify(error.actual)}` : '';
            failures.push(`${trial.mishap} at ${where}: ${error.message}${detail}`);
            if (extent) console.log(`${platform.name}, ${operation.title}: ${failures.at(-1)}`);
          });
        }
      };
      await Promise.all(lanes.map(drain));
    } finally {
      await Promise.all(lanes.map((lane) => lane.close()));
    }
    console.log(`${platform.name}, ${operation.title}: ${JSON.stringify({ ...tally, failed: failures.length })}`);
    if (failures.length > 0) throw new Error(failures.join('\n\n'));
    if (!match) expect(tally.pairs, 'faults were injected').toBeGreaterThan(0);
  });
});
