import { expect, test } from 'vitest';
import { castViolations, importCircles, importViolations } from '../../../scripts/lib/import-rules.ts';

test.each([
  ['src/reconcile/plan.ts', "import { a } from '../schema/units.ts';\nimport { b } from '../guests/kind.ts';"],
  ['src/guests/vm/fields.ts', "import { a } from '../kind.ts';"],
  ['src/platforms/libvirt/wire/a.ts', "import { a } from '../host.ts';\nimport { b } from '../../shared/xml.ts';"],
  ['src/platforms/libvirt/a.ts', "import type {\n  Cleared,\n} from '../../lifecycle/volumes.ts';"],
  ['src/platforms/shared/a.ts', "import { a } from '../../guests/vm/spec.ts';\nimport { b } from '../task.ts';"],
  ['src/platforms/registry.ts', "const load = () => import('./libvirt/index.ts');"],
  ['src/lifecycle/a.ts', "import { poll } from '../platforms/shared/waiting.ts';"],
  ['src/media/a.ts', "import { retry } from '../platforms/shared/waiting.ts';"],
  ['src/plugin/serve.ts', "import { once } from 'node:events';"],
])('%s may say %j', (file, source) => {
  expect(importViolations(file, source)).toEqual([]);
});

test.each([
  [
    'src/plugin/a.ts',
    "// A note.\nimport type { A } from '../schema/a.ts';",
    ':2: src/plugin may not import src/schema',
  ],
  ['src/schema/a.ts', "export * from '../reconcile/a.ts';", 'src/schema may not import src/reconcile'],
  ['src/schema/a.ts', "import '../guests/a.ts';", 'src/schema may not import src/guests'],
  ['src/guests/a.ts', "import './vm/a.ts';", 'src/guests may not import src/guests/vm'],
  ['src/reconcile/a.ts', "import '../guests/vm/a.ts';", 'may not import src/guests/vm'],
  ['src/lifecycle/a.ts', "import '../guests/vm/a.ts';", 'may not import src/guests/vm'],
  ['src/lifecycle/a.ts', "import '../plugin/a.ts';", 'may not import src/plugin'],
  ['src/lifecycle/a.ts', "import '../platforms/libvirt/a.ts';", 'may not import src/platforms/libvirt'],
  ['src/resources/a.ts', "import '../platforms/libvirt/a.ts';", 'may not import src/platforms/libvirt'],
  ['src/media/a.ts', "import '../platforms/shared/https.ts';", 'src/media may not import src/platforms'],
  ['src/platforms/libvirt/a.ts', "await import('../proxmox/a.ts');", 'may not import src/platforms/proxmox'],
  ['src/platforms/libvirt/a.ts', "import type { A } from '../../lifecycle/a.ts';", 'may not import src/lifecycle'],
  [
    'src/platforms/a.ts',
    "import type { A } from 'a';\nimport { clear } from '../lifecycle/volumes.ts';",
    ':2: src/platforms may not import src/lifecycle',
  ],
  ['src/platforms/shared/a.ts', "import '../libvirt/a.ts';", 'src/platforms may not import src/platforms/libvirt'],
  ['src/sandbox/a.ts', "import {\n  a,\n} from '../platforms/proxmox/a.ts';", 'src/sandbox may not import'],
  ['src/resources/a.ts', "import { a } from '../../test/a.ts';", 'may not import test/a.ts'],
  ['src/extra/a.ts', '', 'src/extra has no row'],
  ['src/guests/extra/a.ts', '', 'src/guests/extra has no row'],
])('%s may not say %j', (file, source, message) => {
  expect(importViolations(file, source)).toEqual([expect.stringContaining(message)]);
});

test.each([
  'a as Cleared',
  'a as unknown as readonly Cleared[]',
  'a as Map<string, Cleared>',
  'a as gate.Cleared',
  'a as { volume: Cleared }',
  'f(<Cleared>a)',
  '(a): a is Cleared => true',
])('only the gate may say %s', (source) => {
  expect(castViolations('src/lifecycle/destroy.ts', source)).toEqual([expect.stringContaining(':1: only')]);
  expect(castViolations('src/lifecycle/volumes.ts', source)).toEqual([]);
});

test.each([
  'f(a: readonly Cleared[]): Promise<Cleared>',
  '// Counts as Cleared.',
  'const b = a as string;\nlet c: Cleared;',
])('%j is no cast', (source) => expect(castViolations('src/platforms/a.ts', source)).toEqual([]));

test('a circle is found through types and dynamic imports, and a diamond is none', () => {
  const sources = new Map([
    ['src/a.ts', "import './b.ts';\nimport './in/c.ts';"],
    ['src/b.ts', "import type { C } from './in/c.ts';"],
    ['src/in/c.ts', ''],
  ]);
  expect(importCircles(sources)).toEqual([]);
  sources.set('src/in/c.ts', "const load = () => import('../b.ts');");
  expect(importCircles(sources)).toEqual(['Import circle: src/b.ts -> src/in/c.ts -> src/b.ts']);
});
