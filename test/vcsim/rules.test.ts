// Reports the simulator's Go tests one by one, so that they count with the rest of the suite.
import { execFile } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { beforeAll, expect, test } from 'vitest';

const cwd = fileURLToPath(new URL('.', import.meta.url));
/** Never blocks: vitest fails a run whose worker is silent for a minute. */
const run = (program: string, ...args: string[]) =>
  new Promise<{ error: Error | null; stdout: string }>((resolve) => {
    execFile(program, args, { cwd, maxBuffer: 2 ** 28 }, (error, stdout) => resolve({ error, stdout }));
  });

const names = readdirSync(cwd)
  .filter((file) => file.endsWith('_test.go'))
  .flatMap((file) => readFileSync(join(cwd, file), 'utf8').match(/(?<=^func )Test\w+/gm) ?? []);

let events: { Test?: string; Action: string; Output?: string }[] = [];

beforeAll(async () => {
  const { stdout, error } = await run('go', 'test', '-json', '-vet=off', '-count=1', '-timeout=5m', '.');
  if (!stdout) throw new Error(`go test did not run (it needs Go 1.25 or later): ${error?.message}`);
  events = stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
});

test.for(names)('%s', (name, { skip }) => {
  const own = events.filter((event) => event.Test === name);
  const output = (own.length > 0 ? own : events).map((event) => event.Output ?? '').join('');
  const outcome = own.at(-1)?.Action;
  if (outcome === 'skip') skip(output);
  expect(outcome, output).toBe('pass');
});

test('the sources pass gofmt and go vet', async () => {
  expect(await run('gofmt', '-l', '.')).toMatchObject({ error: null, stdout: '' });
  expect(await run('go', 'vet', '.')).toMatchObject({ error: null });
});
