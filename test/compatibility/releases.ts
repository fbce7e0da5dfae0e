// What each release left for all later ones to honour. docs/testing.md says how to record a new one.

import { createHash } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { ROOT } from '../../scripts/lib/paths.ts';

/** The digest of each release's folder. A failing fixture is a fault of the new code: never edit an entry. */
export const RELEASES: Record<string, string> = {
  '0.1.0': '0fbb5fbf922fae8c106ec9037c8fe9312ee9485b5fcf971fbfcded13e75db488',
  '0.2.0': 'd2e5f369a869c4a41019fc8b842d04589610966a0e86bc0c7149850abd674a18',
  '0.3.0': '7c4180658ff5957f7f08d0ff7102cddad0b9d43fbb1cf3a319be60093f395c5e',
  '0.4.0': 'ea82a7f9f92ee819d3e603ae3e82246fe3f82e5767b92ff3d6fae4eeac881ace',
  '0.5.0': '450f5c41198f568db3422a1784269610ba47497e8fa69aa423043593203d3384',
  '0.6.0': '077ee7b4373c55890e49040a74cf032c48579d8c4dbd1bfdd0fd57aeb5245a57',
};

export const VERSION: string = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8')).version;
export const isRecording = process.env.STEADY_RECORD === '1';

const FOLDER = join(ROOT, 'test', 'compatibility', 'releases');

export function readFixture(release: string, file: string) {
  return readFileSync(join(FOLDER, release, file), 'utf8').replaceAll('\r\n', '\n');
}

/** Overwrites nothing. */
export function recordFixture(file: string, content: string) {
  const path = join(FOLDER, VERSION, file);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content, { flag: 'wx' });
}

export function digestsOnDisk() {
  const digestOf = (release: string) => {
    const files = readdirSync(join(FOLDER, release)).sort();
    const contents = files.map((file) => [file, readFixture(release, file)]);
    return createHash('sha256').update(JSON.stringify(contents)).digest('hex');
  };
  return Object.fromEntries(readdirSync(FOLDER).map((release) => [release, digestOf(release)]));
}
