// What the tests of lost data share. They judge by marks on the platform, and by the names that a message must hold.
import { randomBytes } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'vitest';
import { buildIso } from '../../../src/media/seed/iso.ts';
import { errorsIn, warningsIn } from '../../support/cli-output.ts';
import { publish } from '../../support/web-server.ts';
import { clis, Workspace } from '../../support/workspace.ts';
import { type Feature, platform, type SpareStorage } from '../platform.ts';
import { IDLE, RUNS_ALONE, Scenario, view } from '../scenario.ts';

export const { data } = platform;

export const BLANK = '{ size = "8MiB" }';
export const ONE_DISK = `scsi0 = ${BLANK}`;
export const TWO_DISKS = `${ONE_DISK}, scsi1 = ${BLANK}`;
export const PROTECT = 'protect = true';
export const CREATE_FIRST = 'lifecycle { create_before_destroy = true }';

export const importing = (address: string, id: string) => `import {\nto = ${address}\nid = "${id}"\n}\n`;

export const rawImage = () => publish('disk.raw', Buffer.concat([Buffer.alloc(512), randomBytes(64)], 2 ** 20));
export const isoImage = () => publish('tools.iso', buildIso('TOOLS', { note: randomBytes(8).toString('hex') }));

/** A volume with data of its own. */
export interface Marked {
  volume: string;
  mark: string;
}

export async function marked(volume: string): Promise<Marked> {
  return { volume, mark: await data.mark(volume) };
}

export interface Outcome {
  ok: boolean;
  /** Whether the CLI began to apply anything. */
  began: boolean;
  errors: string;
  warnings: string;
  /** By address, such as `update` or `replace`. */
  actions: Record<string, string>;
}

export class DataScenario extends Scenario {
  readonly #storages: SpareStorage[] = [];

  /** A small VM at `steady_vm.LABEL`, which is off unless `more` sets its power. */
  vm(label: string, disks: string, more = '', name = this.name(label)) {
    return `resource "${/\bclone\s*=/.test(more) ? 'steady_cloned_vm' : 'steady_vm'}" "${label}" {
      name  = "${name}"
      disks = { ${disks} }
      ${/\bmemory\s*=/.test(more) ? '' : 'memory = "128MiB"'}
      ${/\b(power|template)\s*=/.test(more) ? '' : 'power = "off"'}
      ${IDLE}
      ${more}
    }\n`;
  }

  disk(label: string, more = '', size = '8MiB') {
    return `resource "steady_disk" "${label}" {
      name = "${this.name(label)}"
      size = "${size}"
      ${more}
    }\n`;
  }

  image(label: string, url: string, more = '') {
    return `resource "steady_image" "${label}" {
      url = "${url}"
      ${more}
    }\n`;
  }

  /** `vm` is an expression. */
  snapshot(label: string, vm: string, more = '', name = label) {
    return `resource "steady_snapshot" "${label}" {
      vm   = ${vm}
      name = "${name}"
      ${more}
    }\n`;
  }

  async spareStorage() {
    this.#storages.push(await data.spareStorage(this.name('spare')));
    return this.#storages.at(-1);
  }

  /** A VM that no state knows. */
  async outsider(label = 'outsider') {
    await data.makeVm(this.name(label));
    return this.name(label);
  }

  /** Applies a configuration that only sets the scene. */
  async given(hcl: string) {
    await this.write(hcl);
    await this.tf.applyOnly();
  }

  /** Marks every disk of a VM, by slot. */
  async markDisks(label: string) {
    const disks: Record<string, Marked> = {};
    for (const [slot, { volume }] of Object.entries((await view(this.name(label))).disks))
      disks[slot] = await marked(volume);
    return disks;
  }

  /** Marks the volume of a `steady_disk` or a `steady_image`. */
  async markObject(address: string) {
    return marked((await this.tf.state(address)).id);
  }

  /** Returns a function that puts today's state file back. */
  async keepState() {
    const file = join(this.tf.dir, 'terraform.tfstate');
    const content = await readFile(file);
    return () => writeFile(file, content);
  }

  async #outcome(...args: string[]): Promise<Outcome> {
    const { code, stdout, stderr } = await this.tf.run(...args);
    const events = stdout.split('\n').flatMap((line) => (line.startsWith('{') ? JSON.parse(line) : []));
    const changes = events.filter(({ type }) => type === 'planned_change').map(({ change }) => change);
    const outcome = {
      ok: code === 0,
      began: events.some(({ type }) => type === 'apply_start'),
      errors: errorsIn(stdout) || stderr,
      warnings: warningsIn(stdout)
        .map(({ summary, detail }) => `${summary}\n${detail}`)
        .join('\n\n'),
      actions: Object.fromEntries(changes.map(({ resource, action }) => [resource.addr, action])),
    };
    // Where a test takes any refusal, a slip in its HCL or a crash must not pass for one.
    this.expect(outcome.errors).not.toMatch(
      /Unsupported (argument|attribute)|undeclared|Cycle|Invalid (expression|reference)|Provider produced|Plugin did not|TypeError/,
    );
    return outcome;
  }

  /** Plans and applies in one command, whatever comes of it. */
  attempt(...args: string[]) {
    return this.#outcome('apply', '-json', '-auto-approve', ...args);
  }

  /** Saves a plan for `attemptSaved`, which must succeed, and whose warnings must hold these names. */
  async announces(names: string[], ...args: string[]) {
    const plan = await this.#outcome('plan', '-json', '-out=kept.tfplan', ...args);
    this.expect(plan.ok, plan.errors).toBe(true);
    for (const name of names) this.expect.soft(plan.warnings, "the plan's warnings").toContain(name);
    return plan;
  }

  attemptSaved() {
    return this.#outcome('apply', '-json', 'kept.tfplan');
  }

  async applySaved() {
    const { ok, errors } = await this.attemptSaved();
    this.expect(ok, errors).toBe(true);
  }

  async expectSettled() {
    this.expect((await this.announces([])).actions, 'a further plan').toEqual({});
  }

  /** The command failed, at plan or at apply, with errors that hold these names. */
  expectFailure({ ok, errors }: Outcome, names: string[]) {
    this.expect(ok, 'the command succeeded').toBe(false);
    for (const name of names) this.expect.soft(errors, 'the errors').toContain(name);
  }

  /** Tries to apply a configuration, whose plan must fail with errors that hold these names. */
  async refuses(hcl: string, names: string[], ...args: string[]) {
    await this.write(hcl);
    const outcome = await this.attempt(...args);
    this.expect(outcome.began, `the plan passed, and its apply said: ${outcome.errors || 'nothing'}`).toBe(false);
    this.expectFailure(outcome, names);
  }

  /** Each volume still holds its data. */
  async expectKept(...volumes: Marked[]) {
    for (const { volume, mark } of volumes) this.expect(await data.markOn(volume), `the data on ${volume}`).toBe(mark);
  }

  /** The data is nowhere, under any name. */
  async expectGone(...volumes: Marked[]) {
    const marks = await data.marks();
    for (const { volume, mark } of volumes) this.expect(marks.get(mark), `the data of ${volume}`).toBeUndefined();
  }

  async expectInSlot(label: string, slot: string, { mark }: Marked) {
    const { volume } = (await view(this.name(label))).disks[slot] ?? {};
    this.expect(volume && (await data.markOn(volume)), `the data in ${slot} of ${label}`).toBe(mark);
  }

  override async cleanUp() {
    for (const storage of this.#storages) await storage.bringBack();
    await super.cleanUp();
  }
}

let defined = 0;

/** A scenario that runs once. The CLIs take turns, and attach to the provider, since these need many commands. */
export function dataScenario(title: string, body: (scenario: DataScenario) => Promise<void>, ...needs: Feature[]) {
  const cli = clis[defined++ % clis.length];
  (RUNS_ALONE ? test : test.concurrent)(`${title} [${cli}]`, async (context) => {
    const lack = [...needs, 'marks'].map((feature) => platform.lacks[feature]).find(Boolean);
    if (lack) context.skip(lack);
    const current = new DataScenario(await Workspace.create(cli), context.expect);
    current.tf.launches = false;
    context.onTestFinished(() => current.cleanUp());
    await body(current);
  });
}
