// Seeded and short by default. STEADY_STEPS=10000 makes it a long run, and STEADY_SEED picks other histories.
// STEADY_LIVES=3,7 repeats only those lives of a run.
import fc from 'fast-check';
import { expect } from 'vitest';
import { histories } from './histories/arbitraries.ts';
import { live, type Tally } from './histories/life.ts';
import { cliRunner } from './histories/runners.ts';
import { platform } from './platform.ts';
import { RUNS_ALONE, scenario } from './scenario.ts';

const LENGTH = 20;
const LIVES_AT_ONCE = RUNS_ALONE ? 1 : 4;
const MOST_FAILURES = process.env.STEADY_PLANT ? 1 : 5;
const steps = Number(process.env.STEADY_STEPS ?? (platform.name === 'libvirt' ? 40 : 100));
const seed = Number(process.env.STEADY_SEED ?? 1);
const chosenLives = process.env.STEADY_LIVES?.split(',').map(Number);
const TEMPLATE = { disks: 2, nics: 2, memoryMiB: 128 };

const newTally = (): Tally => ({ steps: 0, refused: 0, restarts: 0, unplugsIgnored: 0 });

scenario(
  'generated histories keep the promises',
  async (s) => {
    const [template, tally] = [await s.template(TEMPLATE), newTally()];
    // A failure names its step, and each try costs a whole life, so nothing is shrunk.
    const lives = fc.sample(histories(LENGTH), { seed, numRuns: Math.ceil(steps / LENGTH), unbiased: true });
    const waiting = [...lives.entries()].filter(([number]) => chosenLives?.includes(number) ?? true);
    const failures: Error[] = [];
    const liveAll = async () => {
      for (let next = waiting.shift(); next && failures.length < MOST_FAILURES; next = waiting.shift()) {
        const [number, history] = next;
        await live(history, template, tally).catch((error) => {
          const found = error.showDiff
            ? ` Found ${JSON.stringify(error.actual)}, not ${JSON.stringify(error.expected)}`
            : '';
          console.error(`Life ${number} broke a promise. ${error.message}${found}`);
          failures.push(error);
        });
      }
    };
    await Promise.all(Array.from({ length: LIVES_AT_ONCE }, liveAll));
    console.log(`${platform.name}, seed ${seed}: ${JSON.stringify(tally)}`);
    if (failures.length > 0) throw failures[0];
    expect(tally.refused, 'most steps are applied').toBeLessThan(tally.steps / 2);
  },
  { oneCli: true, timeout: steps * 5000 },
);

scenario('a generated history keeps the promises through the CLI', async (s) => {
  const [history] = fc.sample(histories(5), { seed: seed + s.tf.cli.length, numRuns: 1, unbiased: true });
  const tally = newTally();
  await live(history, await s.template(TEMPLATE), tally, (type) => cliRunner(s, type));
  expect(tally.refused).toBeLessThan(tally.steps);
});
