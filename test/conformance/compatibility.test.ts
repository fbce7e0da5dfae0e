// Opens the configuration and state that each release left, on a platform set up as that release left it.

import { readFile, writeFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createProvider } from '../../src/resources/provider.ts';
import { CLUSTER_CONFIGURATION } from '../compatibility/cluster-configuration.ts';
import { configurationFor } from '../compatibility/configuration.ts';
import { isRecording, RELEASES, readFixture, recordFixture } from '../compatibility/releases.ts';
import type { Json } from '../support/cli-output.ts';
import { clis, Workspace } from '../support/workspace.ts';
import { platform } from './platform.ts';

/** `test/<name>/fixture.ts`. Neither function goes through the driver's reading or writing of a VM. */
interface Side {
  /** Set where the platform under test is not the kind that the fixtures were recorded on. */
  isForeign?: boolean;
  /** `objects` gives the states of one resource type, or for `vms` those of both. */
  capture(objects: (type: string) => Json[]): Promise<Json>;
  /** Returns the ids that the platform chose anew, by the recorded ones. */
  restore(captured: Json): Promise<Record<string, string>>;
}

const side: Side = await import(`../${platform.name}/fixture.ts`);
const STATE = 'terraform.tfstate';
const fixture = (ending: string) => `${platform.name}.${ending}`;
const asText = (value: Json) => `${JSON.stringify(value, null, 1)}\n`;

/** State stands in for what a platform will not tell, so an empty plan alone does not show that the marks were read. */
const READS_MARKS = `
data "steady_vm" "db" {
  name = steady_vm.db.name
  lifecycle {
    postcondition {
      condition     = try(self.cloud_init.user == "ops" && self.nics.net0.ipv4.address == "192.0.2.10/24", false)
      error_message = "What the release recorded on the VM is no longer read."
    }
  }
}`;

function objectsIn({ resources }: Json, type: string): Json[] {
  const types = type === 'vms' ? ['steady_vm', 'steady_cloned_vm'] : [type];
  return resources.filter((each) => types.includes(each.type)).map((each) => each.instances[0].attributes);
}

/** libvirt's host is the machine that records. */
function withoutHostName(key: string, value: Json): Json {
  if (key !== 'private') return /^(current_)?host$/.test(key) && value === hostname() ? 'host' : value;
  const inner = JSON.parse(Buffer.from(value, 'base64').toString(), withoutHostName);
  return Buffer.from(JSON.stringify(inner)).toString('base64');
}

async function unprotectAndDestroy(tf: Workspace, configuration: string) {
  const lifted = configuration.replace(/(\bprotect +=) true/g, '$1 false');
  if (lifted !== configuration) {
    await tf.write(`${platform.provider}\n${lifted}`);
    await tf.apply();
  }
  await tf.destroy();
}

if (isRecording) {
  test('records the fixtures of this release', async () => {
    const tf = await Workspace.create(clis[0]);
    const configuration = configurationFor(platform);
    await writeFile(join(tf.dir, 'os.raw'), Buffer.alloc(2 ** 20, 'image'));
    await tf.write(`${platform.provider}\n${configuration}`);
    await tf.apply();
    const state = JSON.parse(await readFile(join(tf.dir, STATE), 'utf8'), withoutHostName);
    const captured = await side.capture((type) => objectsIn(state, type));
    await unprotectAndDestroy(tf, configuration);
    recordFixture(fixture('tf'), configuration);
    recordFixture(fixture('state.json'), asText(state));
    recordFixture(fixture('platform.json'), asText(captured));
  });
}

test.skipIf(side.isForeign).for(Object.keys(RELEASES))(
  'what release %s made gives an empty plan, and can be destroyed',
  async (release) => {
    const ids = await side.restore(JSON.parse(readFixture(release, fixture('platform.json'))));
    const state = JSON.parse(readFixture(release, fixture('state.json')), (_key, value) =>
      typeof value === 'string' ? value.replace(/^[^/]+/, (id) => (Object.hasOwn(ids, id) ? ids[id] : id)) : value,
    );
    const configuration = readFixture(release, fixture('tf'));
    let tf: Workspace;
    for (const cli of clis) {
      tf = await Workspace.create(cli);
      await tf.write(`${platform.provider}\n${configuration}${READS_MARKS}`);
      await tf.write(asText(state), STATE);
      const { changes, warnings } = await tf.plan();
      expect([Object.keys(changes), warnings], cli).toEqual([[], []]);
    }
    await unprotectAndDestroy(tf, configuration);
    for (const { name, volumes } of objectsIn(state, 'vms')) {
      expect(await platform.view(name)).toBeUndefined();
      for (const volume of Object.values<string>(volumes))
        expect(await platform.volumeExists(volume), volume).toBe(false);
    }
    for (const { id } of [...objectsIn(state, 'steady_image'), ...objectsIn(state, 'steady_disk')])
      expect(await platform.volumeExists(id), id).toBe(false);
  },
);

test('the fixtures of the next release would cover every resource', () => {
  const types = Object.keys(createProvider({}).resources).filter(
    (type) => ![configurationFor(platform), CLUSTER_CONFIGURATION].join().includes(`"${type}"`),
  );
  expect(types).toEqual([]);
});
