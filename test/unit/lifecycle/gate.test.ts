import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { expect, test } from 'vitest';
import { clear } from '../../../src/lifecycle/volumes.ts';

const own = { id: 'v', slot: 'scsi0', mark: { born: '1' }, isAnnounced: true, isProtected: false, isNamed: false };
const use = (as, volume = { id: 'v' }) => ({ volume, as, user: { id: '7', name: 'other' }, at: 'before' });

function judge(edit, { mark = { born: '1' }, uses = [], unread = [] } = {}) {
  const candidate = { ...own, ...edit };
  const { cleared, objections } = clear([candidate], { marks: new Map(mark ? [[candidate, mark]] : []), uses, unread });
  return [
    ...cleared.map(({ id }) => `cleared ${id}`),
    ...objections.map((each) => `${each.outcome}: ${each.reason}`),
  ].join();
}

test.each([
  ['its own, announced and unused', {}, {}, /^cleared v$/],
  ['gone already', {}, { mark: null }, /^$/],
  ['on record without traits', { mark: {} }, {}, /^cleared v$/],
  ['not owned', { mark: undefined }, {}, /^kept/],
  ['a stranger under its name', {}, { mark: { born: '2' } }, /^kept: is another volume/],
  ['not announced', { isAnnounced: false }, {}, /^refused/],
  ['named in the run', { isNamed: true }, {}, /^kept/],
  ['protected', { isProtected: true }, {}, /^refused: is protected/],
  ["another guest's disk", {}, { uses: [use('disk')] }, /^refused.*attached to other/],
  ['a base', {}, { uses: [use('base')] }, /^refused.*linked clones \(other\)/],
  ['in a snapshot', {}, { uses: [use('snapshot')] }, /^refused.*"before" of other/],
  ['the same id on another host', { host: 'a' }, { uses: [use('disk', { id: 'v', host: 'b' })] }, /^cleared v$/],
  ['shared, with a guest that cannot be read', {}, { unread: [{ name: 'far', host: 'b' }] }, /^refused.*"far" on b/],
  ['local, with such a guest on its host', { host: 'b' }, { unread: [{ name: 'far', host: 'b' }] }, /^refused/],
  ['local, with such a guest elsewhere', { host: 'a' }, { unread: [{ name: 'far', host: 'b' }] }, /^cleared v$/],
])('a volume that is %s', (_, edit, evidence, outcome) => {
  expect(judge(edit, evidence)).toMatch(outcome);
});

test('a disk goes whole or not at all', () => {
  const candidates = [own, { ...own, id: 'overlay' }, { ...own, id: 'other', slot: 'scsi1' }];
  const marks = new Map(candidates.map((each) => [each, { born: each === own ? '2' : '1' }]));
  expect(clear(candidates, { marks, uses: [], unread: [] }).cleared.map(({ id }) => id)).toEqual(['other']);
});

test('the compiler lets nothing but the gate make a deletable volume', () => {
  const folder = mkdtempSync(join(tmpdir(), 'steady-gate-'));
  const lines = [
    `import { type Cleared, Cleared as Made, clear } from '${resolve('src/lifecycle/volumes.ts')}';`,
    "export const literal: Cleared = { id: 'v', host: undefined };",
    "export const constructed: Cleared = new Made({ id: 'v' });",
    "export const altered = (real: Cleared): Cleared => ({ ...real, id: 'other' });",
    'export const passed: readonly Cleared[] = clear([], { marks: new Map(), uses: [], unread: [] }).cleared;',
  ];
  const compilerOptions = { verbatimModuleSyntax: false, typeRoots: [resolve('node_modules/@types')] };
  writeFileSync(join(folder, 'forged.mts'), lines.join('\n'));
  writeFileSync(
    join(folder, 'tsconfig.json'),
    JSON.stringify({ extends: resolve('tsconfig.json'), compilerOptions, include: ['forged.mts'] }),
  );
  const { stdout } = spawnSync('npx', ['tsc', '-p', folder], { encoding: 'utf8' });
  rmSync(folder, { recursive: true });
  expect(
    [...stdout.matchAll(/\((\d+),\d+\): error/g)].map(([, line]) => line),
    stdout,
  ).toEqual(['2', '3', '4']);
});
