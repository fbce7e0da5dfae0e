import { readdirSync, readFileSync } from 'node:fs';
import { join, sep } from 'node:path';
import { castViolations, importCircles, importViolations } from './lib/import-rules.ts';
import { ROOT } from './lib/paths.ts';

const files = readdirSync(join(ROOT, 'src'), { recursive: true, encoding: 'utf8' })
  .filter((file) => file.endsWith('.ts'))
  .map((file) => `src/${file.replaceAll(sep, '/')}`);
const sources = new Map(files.sort().map((file) => [file, readFileSync(join(ROOT, file), 'utf8')]));
const violations = [
  ...[...sources].flatMap(([file, source]) => [...importViolations(file, source), ...castViolations(file, source)]),
  ...importCircles(sources),
];

for (const violation of violations) console.error(violation);
console.log(`Checked the imports of ${files.length} files: ${violations.length} against the rules.`);
process.exitCode = violations.length > 0 ? 1 : 0;
