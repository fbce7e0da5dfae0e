// Lives one history, and checks the promises on the platform after each step.
import { randomBytes } from 'node:crypto';
import { expect } from 'vitest';
import { type Inputs, inputAt, withInput } from '../../../src/schema/inputs.ts';
import { platform, type VmView } from '../platform.ts';
import { view } from '../scenario.ts';
import type { History, Step } from './arbitraries.ts';
import { directRunner, type Runner } from './runners.ts';

export interface Tally {
  steps: number;
  refused: number;
  restarts: number;
  unplugsIgnored: number;
}

/** These guests have no system, so they ignore unplugs and shutdowns. */
const IDLE = { force_shutdown: true, timeouts: { shutdown: '0.05s' } };
const FOREIGN_SLOT = 'scsi5';

/** Proxmox gives a deleted volume's name to the next one that it makes, which may be the EFI disk. */
function holds({ disks, definition }: VmView, volume: string) {
  return Object.values(disks).some((disk) => disk.volume === volume) || definition.includes(`efidisk0: ${volume},`);
}

let lives = 0;

class Life {
  /** Lives share a network, so each has addresses of its own for what a history calls `lease 0` and `lease 1`. */
  readonly #firstLease = 100 + 2 * (lives++ % 50);
  readonly name = `life-${randomBytes(4).toString('hex')}`;
  inputs: Inputs;
  foreign?: string;
  unmodelled?: string;
  wasEditedOutside = false;
  lostDevice = false;
  /** The VM as the last step left it. */
  #last: VmView | undefined;

  constructor(
    readonly runner: Runner,
    template: string | undefined,
    private readonly tally: Tally,
  ) {
    this.inputs = {
      name: this.name,
      power: 'off',
      ...IDLE,
      ...(template ? { clone: { vm: template } } : { memory: '128M' }),
    };
  }

  async meddle(action: Step['outside']) {
    const vm = action && this.#last;
    if (!vm) return;
    const { outside } = platform;
    // A VM that is off may be larger than its host.
    const { cpus, max_cpus: maxCpus, memory, max_memory: maxMemory } = this.inputs;
    const fits = ![cpus, maxCpus].some((count) => Number(count) > 64) && ![memory, maxMemory].includes('64TiB');
    // vSphere starts no VM with somebody's thin disk on a shared bus.
    const opens = !(this.foreign && inputAt(this.inputs, ['vsphere', 'scsi_bus_sharing']));
    // Nor does Proxmox VE 9 start one with this.
    const isStartable = fits && opens && inputAt(this.inputs, ['proxmox', 'config', 'scsi0']) !== 'snapshot=1';
    if (action === 'powerOn' && !vm.running && isStartable) await outside.powerOn(this.name);
    if (action === 'powerOff' && vm.running) await outside.powerOff(this.name);
    if (action === 'setDescription') await outside.setDescription(this.name, 'Theirs');
    if (!vm.running) {
      if (action === 'setMemory' && !this.inputs.max_memory) await outside.setMemory(this.name, 384);
      if (action === 'addNic' && Object.keys(vm.nics).length < 3) await outside.addNic(this.name);
      if (action === 'attachDisk') this.foreign ??= await outside.attachDisk(this.name, FOREIGN_SLOT);
      if (action === 'addUnmodelled') this.unmodelled ??= await outside.addUnmodelled(this.name);
    }
    this.wasEditedOutside ||= ['setDescription', 'setMemory', 'addNic'].includes(action ?? '');
  }

  /** A refused step must leave the VM as it was, and the configuration goes back. */
  async step({ outside, edits }: Step) {
    this.tally.steps++;
    await this.meddle(outside);
    const next = edits.reduce((inputs, { path, value }) => withInput(inputs, path.split('.'), value), this.inputs);
    const late = edits
      .filter(({ late, path }) => late && inputAt(next, path.split('.')) !== null)
      .map(({ path }) => path);
    const before = outside ? await platform.view(this.name) : this.#last;
    if (await this.converge(next, late, before)) this.inputs = next;
    else this.tally.refused++;
  }

  async converge(inputs: Inputs, late: string[], before: VmView | undefined, attempt = 1): Promise<boolean> {
    const plan = await this.runner.plan(this.withOwnLeases(inputs), late);
    const errors = plan.refusal || (await plan.apply());
    const after = await platform.view(this.name);
    this.#last = after;
    if (plan.refusal || (late.length > 0 && errors.startsWith('Invalid '))) {
      expect(errors, 'only the configuration may fail a plan').toMatch(/^( ?Error: )?Invalid /);
      expect(after, 'a refused plan changes nothing').toEqual(before);
      return (
        attempt > 1 &&
        this.converge({ ...inputs, restart: 'allow' }, [], before, attempt + 1).then(() => this.settle(inputs))
      );
    }

    const restarted = Boolean(before?.running && after?.running && before.boot !== after.boot);
    expect(restarted, 'the restart is as announced').toBe(plan.restarts ?? restarted);
    if (restarted) this.tally.restarts++;
    if (errors.includes('next plan offers') && attempt === 1) {
      this.tally.unplugsIgnored++;
      return this.converge(inputs, [], after, 2);
    }
    expect(errors).toBe('');
    await this.check(inputs, before, after as VmView);
    return true;
  }

  withOwnLeases(inputs: Inputs): Inputs {
    const address = (_: string, number: string) => `"192.168.122.${this.#firstLease + Number(number)}"`;
    return JSON.parse(JSON.stringify(inputs).replace(/"lease (\d)"/g, address));
  }

  settle = (inputs: Inputs) => view(this.name).then((vm) => this.converge(inputs, [], vm));

  async check(inputs: Inputs, before: VmView | undefined, after: VmView) {
    expect(await this.runner.plan(this.withOwnLeases(inputs)), 'the second plan').toMatchObject({
      refusal: '',
      isEmpty: true,
    });
    const { attributes } = await this.runner.state();
    if (inputs.power !== 'ignore') expect(after.running, 'power').toBe(inputs.power !== 'off');
    if (after.pending.length > 0) expect(attributes.pending_restart, `pending: ${after.pending}`).not.toEqual([]);
    if (inputs.cpus) expect(after.cpus).toBe(inputs.cpus);

    const owned = Object.entries(after.disks).filter(([slot]) => slot !== FOREIGN_SLOT);
    expect(attributes.volumes).toEqual(Object.fromEntries(owned.map(([slot, disk]) => [slot, disk.volume])));
    expect(after.disks[FOREIGN_SLOT]?.volume, 'the foreign disk').toBe(this.foreign);
    if (this.unmodelled) expect(after.definition, 'what Steady does not model').toContain(this.unmodelled);
    if (!before) return;
    expect(after.uuid).toBe(before.uuid);
    this.lostDevice ||= Object.keys({ ...before.disks, ...before.nics }).some(
      (slot) => !after.disks[slot] && !after.nics[slot],
    );
    for (const [slot, nic] of Object.entries(after.nics))
      expect(nic.mac, slot).toBe(inputAt(inputs, ['nics', slot, 'mac']) ?? (before.nics[slot] ?? nic).mac);
    for (const [slot, disk] of Object.entries(before.disks)) {
      if (after.disks[slot]?.storage === disk.storage) expect(after.disks[slot].volume, slot).toBe(disk.volume);
      else if (!holds(after, disk.volume)) {
        expect(await platform.volumeExists(disk.volume), `the old volume of ${slot}`).toBe(false);
      }
    }
  }

  /** The VM without what history may rightly change: identities, power, and which disks are left and how big. */
  async outcome(devicesDiffer: boolean, hasUnmodelled: boolean) {
    const { cpus, memoryMiB, tags, description, firmware, nics } = await view(this.name);
    const { stored } = (await this.runner.state()).privateState;
    const identities =
      /^(name|power|host|mac|lease|volume|size|storage|format|proxmox\.(vm_id|(efi|tpm)_(storage|format)))$/;
    const declared = Object.keys(this.inputs.disks ?? {}).map((slot) => [slot, stored.disks[slot]]);
    // An order that nobody declared takes in a foreign disk, and gives a removed device no place back.
    const bootOrder = devicesDiffer && !inputAt(this.inputs, ['boot_order', '0']) ? undefined : stored.vm.boot_order;
    // A VM that grew to its ceiling keeps hot add on, since turning it off takes a restart.
    const ceiling = this.inputs.max_cpus === cpus ? undefined : stored.vm.max_cpus;
    // This shows what Steady does not model too, which each step has checked to be still there.
    const xml = hasUnmodelled ? undefined : stored.vm['libvirt.xml'];
    // DHCP is the lowest NIC's default. Proxmox's own seed has it written out, where it stays when the seed goes.
    const [lowest] = Object.keys(stored.nics ?? {}).sort();
    const adapters = structuredClone(stored.nics);
    if (adapters?.[lowest]?.['ipv4.address'] === 'dhcp') delete adapters[lowest]['ipv4.address'];
    const settings = JSON.stringify(
      {
        vm: { ...stored.vm, boot_order: bootOrder, max_cpus: ceiling, 'libvirt.xml': xml },
        nics: adapters,
        serials: stored.serials,
        disks: declared,
      },
      (key, value) => (identities.test(key) ? undefined : value),
    );
    const networks = Object.fromEntries(Object.entries(nics).map(([slot, nic]) => [slot, nic.network]));
    return { cpus, memoryMiB, tags, description, firmware, networks, settings: JSON.parse(settings) };
  }

  async end() {
    const volumes = Object.values((await platform.view(this.name))?.disks ?? {}).map((disk) => disk.volume);
    expect(await this.runner.destroy()).toBe('');
    for (const volume of volumes) expect(await platform.volumeExists(volume), volume).toBe(volume === this.foreign);
  }
}

export async function live(history: History, template: string, tally: Tally, runnerFor = directRunner) {
  const type = history.isClone ? 'steady_cloned_vm' : 'steady_vm';
  const source = history.isClone ? template : undefined;
  const [life, twin] = [new Life(runnerFor(type), source, tally), new Life(directRunner(type), source, tally)];
  try {
    for (const [at, step] of history.steps.entries()) {
      await life.step(step).catch((error) => {
        error.message = `Step ${at}, ${JSON.stringify(step)} over ${JSON.stringify(life.inputs)}: ${error.message}`;
        throw error;
      });
    }
    // A then B equals B alone. On a clone, edits by others are meant to last.
    const last = { ...life.inputs, power: 'off' };
    const compares =
      !(history.isClone && life.wasEditedOutside) && (await life.converge(last, [], await platform.view(life.name)));
    twin.inputs = { ...last, name: twin.name };
    if (compares && (await twin.converge(twin.inputs, [], undefined))) {
      const devicesDiffer = Boolean(life.foreign) || (history.isClone && life.lostDevice);
      const [lived, fresh] = await Promise.all(
        [life, twin].map((each) => each.outcome(devicesDiffer, Boolean(life.unmodelled))),
      );
      expect(lived, `history against ${JSON.stringify(last)} alone`).toEqual(fresh);
    }
    await life.end();
    await twin.end();
  } finally {
    await platform.outside.delete(life.name);
    await platform.outside.delete(twin.name);
  }
}
