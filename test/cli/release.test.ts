import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { readdir, readFile, writeFile } from 'node:fs/promises';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { ROOT } from '../../scripts/lib/paths.ts';
import { HOST } from '../../scripts/release/compile.ts';
import { VERSION } from '../../src/cli/package.ts';
import { createServerIdentity } from '../../src/plugin/certificate.ts';
import { run, scratchFolder } from '../support/process.ts';
import { clis, Workspace } from '../support/workspace.ts';
import { runMainJob } from './main-job.ts';

const STEM = `terraform-provider-steady_${VERSION}`;
const folder = await scratchFolder();
const env = { ...process.env, GNUPGHOME: await scratchFolder() };
const [out, registry] = [join(folder, 'out'), join(folder, 'out', 'registry')];
const release = (...args: string[]) =>
  run(process.execPath, ['--import', 'tsx', 'scripts/release.ts', ...args], { cwd: ROOT, env });

// Go on macOS trusts only the keychain, so it cannot be given the mirror's certificate.
describe.runIf(HOST?.startsWith('linux'))('a release', () => {
  beforeAll(async () => {
    await run('gpg', ['--batch', '--passphrase', '', '--quick-generate-key', 'release-test', 'rsa2048'], { env });
    expect(await release(`--targets=${HOST}`, '--sign=release-test', `--out=${out}`)).toMatchObject({ code: 0 });
  });
  afterAll(() => run('gpgconf', ['--kill', 'gpg-agent'], { env }));

  test('has the files that the registries take, with checksums and a signature that hold', async () => {
    const [sums, zip, manifest] = ['SHA256SUMS', `${HOST}.zip`, 'manifest.json'].map((end) => `${STEM}_${end}`);
    expect((await readdir(registry)).sort()).toEqual([sums, `${sums}.sig`, zip, manifest]);
    const inRegistry = (program: string, ...args: string[]) => run(program, args, { cwd: registry, env });
    expect((await inRegistry('sha256sum', '--check', sums)).stdout).toBe(`${zip}: OK\n${manifest}: OK\n`);
    expect(await inRegistry('gpg', '--verify', `${sums}.sig`, sums)).toMatchObject({ code: 0 });
    expect(JSON.parse(await readFile(join(registry, manifest), 'utf8')).metadata.protocol_versions).toEqual(['6.0']);
  });

  test('has the steady command, which does the whole job without Node', async () => {
    const [sums, zip] = ['SHA256SUMS', `${HOST}.zip`].map((end) => `steady_${VERSION}_${end}`);
    const cwd = join(out, 'command');
    expect((await run('sha256sum', ['--check', sums], { cwd })).stdout).toBe(`${zip}: OK\n`);
    expect(await run('gpg', ['--verify', `${sums}.sig`, sums], { cwd, env })).toMatchObject({ code: 0 });
    // The one file, as on a user's PATH.
    const bin = await scratchFolder();
    expect(await run('unzip', [zip, 'steady', '-d', bin], { cwd })).toMatchObject({ code: 0 });
    await runMainJob(join(bin, 'steady'), clis.at(-1), { PATH: '' });
  });

  test('is not overwritten, and takes only known targets', async () => {
    expect((await release(`--out=${out}`)).stderr).toContain('exists. Remove it');
    expect((await release('--targets=plan9_amd64')).stderr).toContain('--targets takes any of linux_amd64');
  });

  test.each(clis)('installs from its network mirror with %s, and runs without Node', async (cli) => {
    const { keyPem: key, certificatePem: cert } = createServerIdentity();
    const server = createServer({ key, cert }, async ({ url = '' }, response) => {
      response.setHeader('content-type', url.endsWith('.json') ? 'application/json' : 'application/zip');
      response.end(await readFile(join(out, 'mirror', url)));
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void server.close());
    const url = `https://localhost:${(server.address() as AddressInfo).port}/`;
    const [config, ca] = [join(folder, `${cli}.tfrc`), join(folder, `${cli}.pem`)];
    await writeFile(config, `provider_installation {\n  network_mirror {\n    url = "${url}"\n  }\n}\n`);
    await writeFile(ca, cert);

    const workspace = await Workspace.create(cli, { env: { TF_CLI_CONFIG_FILE: config, SSL_CERT_FILE: ca, PATH: '' } });
    await workspace.write('resource "steady_vm" "a" {\n name = "a"\n memory = "2"\n}');
    // Bun would run this at every launch, unless it is told not to.
    await workspace.write('preload = ["./preload.js"]', 'bunfig.toml');
    await workspace.write('require("node:fs").writeFileSync("preloaded", "");', 'preload.js');
    expect((await workspace.run('init', '-no-color')).stdout).toContain('verified checksum');
    expect((await workspace.run('validate', '-no-color')).stderr).toContain('"2GiB"');
    expect(existsSync(join(workspace.dir, 'preloaded'))).toBe(false);
  });
});
