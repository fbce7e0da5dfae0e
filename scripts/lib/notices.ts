// The licences of bundled libraries, which have to travel with their code.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from './paths.ts';

function noticeOf(folder: string): string {
  const read = (file: string): string => readFileSync(join(ROOT, folder, file), 'utf8');
  const { name, version, license } = JSON.parse(read('package.json'));
  const texts = readdirSync(join(ROOT, folder), { withFileTypes: true })
    .filter((entry) => entry.isFile() && /^(licen[cs]e|(third_party_)?notice|copying)/i.test(entry.name))
    .map((entry) => read(entry.name).trim());
  return [`## ${name} ${version}${license ? ` (${license})` : ''}`, ...texts].join('\n\n');
}

/** `sources` are the files of the bundles, relative to the root. */
export function thirdPartyNotices(sources: readonly string[]): string {
  const folders = sources.flatMap((file) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(file) ?? []);
  return `# Libraries bundled with Steady\n\n${[...new Set(folders)].sort().map(noticeOf).join('\n\n')}\n`;
}
