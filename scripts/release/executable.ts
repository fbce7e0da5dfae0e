// The provider and the `steady` command as one file that needs no Node.
import { copyFile, mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { PROGRAM, SYSTEM } from '../../src/cli/mirror.ts';
import { PROVIDER_SOURCE, VERSION } from '../../src/cli/package.ts';
import { bundleWhole } from '../lib/bundle.ts';
import { createMirrorWith } from '../lib/clis.ts';
import { thirdPartyNotices } from '../lib/notices.ts';
import { ROOT } from '../lib/paths.ts';
import { BUN_VERSION, suffixOn, type Target } from './bun.ts';
import { compile } from './compile.ts';

const BUN_NOTICE = `## Bun ${BUN_VERSION} (MIT)

The executable holds the Bun runtime, without the parts that Bun's compiler leaves out. Bun links JavaScriptCore (LGPL-2) and other libraries statically.
Their licences, and how to relink it, are at https://github.com/oven-sh/bun/blob/bun-v${BUN_VERSION}/LICENSE.md.
`;

/** Fills `folder` with what the CLIs install: the executable, whose path it returns, and the licences. */
export async function buildPackage(target: Target, folder: string): Promise<string> {
  const { code, sources } = await bundleWhole('src/executable.ts', { IS_EXECUTABLE: 'true' });
  const executable = join(folder, `${PROGRAM}_v${VERSION}${suffixOn(target)}`);
  await mkdir(folder, { recursive: true });
  await copyFile(await compile(code, target), executable);
  await copyFile(join(ROOT, 'LICENSE'), join(folder, 'LICENSE'));
  await writeFile(join(folder, 'NOTICES.md'), `${thirdPartyNotices(sources)}\n${BUN_NOTICE}`);
  return executable;
}

/** Builds this system's executable into a mirror in `folder`. `cliConfig` is a file that allows no other source. */
export async function createExecutableMirror(folder: string): Promise<{ cliConfig: string; program: string }> {
  let program = '';
  const cliConfig = await createMirrorWith(folder, async (mirror) => {
    program = await buildPackage(SYSTEM as Target, join(mirror, PROVIDER_SOURCE, VERSION, SYSTEM));
  });
  return { cliConfig, program };
}
