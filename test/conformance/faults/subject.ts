// A VM that faults happen to, and what must hold afterwards. The platform itself is the judge.
import { randomBytes } from 'node:crypto';
import { expect, vi } from 'vitest';
import type { Json } from '../../support/cli-output.ts';
import { DirectResource } from '../../support/direct.ts';
import { platform, type VmView } from '../platform.ts';
import { inject, type Mishap, type Outcome } from './injection.ts';
import type { Operation } from './operations.ts';
import type { FaultProxy } from './proxy.ts';
import { rig } from './rig.ts';

const FOREIGN_SLOT = 'scsi5';
const volumesOf = (vm: VmView) => Object.entries(vm.disks).map(([slot, disk]) => [slot, disk.volume]);
const mebibytes = (size: string) => Number.parseInt(size, 10) * (size.endsWith('GiB') ? 1024 : 1);

export class Subject {
  readonly name = `faulty-${randomBytes(4).toString('hex')}`;
  readonly #resource: DirectResource;
  /** Each VM that has had the name. */
  readonly #lives: { id: string; uuid: string }[] = [];
  /** Files that were left behind, and that the provider has named. */
  readonly #excused = new Set<string>();
  #round = 0;
  #foreign: string | undefined;
  /** What the provider has told the user. */
  #said = '';
  #before: VmView | undefined;

  constructor(
    private readonly operation: Operation,
    private readonly proxy: FaultProxy,
    private readonly template: string,
  ) {
    this.#resource = new DirectResource(
      platform.providerSettings,
      this.#inputs.clone ? 'steady_cloned_vm' : 'steady_vm',
    );
  }

  get #inputs(): Json {
    return { name: this.name, ...this.operation.inputs(this.#round, this.template) };
  }

  /** Runs the operation once with these faults, and judges what it leaves. */
  async undergo(mishap?: Mishap, targets: string[] = []): Promise<Outcome> {
    const { kind } = this.operation;
    const resource = this.#resource;
    if (kind !== 'create' && !resource.instance) {
      await this.#apply();
      if (kind === 'destroy') this.#foreign = await platform.outside.attachDisk(this.name, FOREIGN_SLOT);
      this.#before = await this.#view();
    }
    this.#round++;
    const plan = await resource.plan(this.#inputs);
    expect(plan.errors).toEqual([]);
    const calm = resource.signal;
    resource.warnings = [];
    const outcome = await inject(this.proxy, mishap, targets, (signal) => {
      [resource.signal, resource.settings] = [signal, this.proxy.settings];
      return kind === 'destroy' ? resource.destroy() : resource.apply(plan, this.#inputs);
    });
    [resource.signal, resource.settings] = [calm, platform.providerSettings];
    const isCutOff = (mishap === 'outage' || mishap === 'kill') && outcome.hit.length > 0;
    this.#said = outcome.errors.join('\n');
    try {
      if (mishap === 'kill' && isCutOff) {
        [resource.instance, resource.tainted, resource.warnings, this.#said] = [null, false, [], ''];
      }
      if (outcome.errors.length > 0 || isCutOff) await this.#recover(isCutOff);
      await (kind === 'destroy' ? this.#judgeGone(isCutOff) : this.#judgeConverged(isCutOff));
    } catch (error) {
      error.message = `${error.message}\nThe provider said: ${[this.#said, ...resource.warnings].join('\n')}`;
      throw error;
    }
    return outcome;
  }

  /** Whether another round can follow on this VM. */
  get isReusable() {
    return this.operation.kind === 'update' && this.#excused.size === 0;
  }

  async cleanUp() {
    await platform.outside.delete(this.name);
    for (const file of [this.#foreign ?? [], ...this.#excused].flat()) await rig.deleteFile(file);
  }

  async #view() {
    const vm = await platform.view(this.name);
    if (vm) this.#lives.push(vm);
    return vm;
  }

  async #apply() {
    const errors = await this.#resource.apply(await this.#resource.plan(this.#inputs), this.#inputs);
    expect(errors, 'an apply without faults succeeds').toEqual([]);
  }

  async #recover(isCutOff: boolean) {
    const resource = this.#resource;
    await rig.settle?.(this.name);
    const vm = await this.#view();
    if (vm && !resource.instance) {
      expect(isCutOff, 'the VM is in state').toBe(true);
      const errors = await resource.apply(await resource.plan(this.#inputs), this.#inputs);
      // Where names may repeat, a VM whose create had ended gets only a warning.
      const isFinished = platform.name === 'proxmox' && !vm.description.includes('Steady is making this VM');
      expect(resource.instance !== null, 'a second VM is made').toBe(isFinished);
      const refusal = (isFinished ? resource.warnings : errors).join();
      expect(await resource.destroy()).toEqual([]);
      expect(refusal, 'the next create finds the unfinished VM').toMatch(/import.*delete/is);
      expect(refusal).toContain(vm.id);
      this.#said += refusal;
      await platform.outside.delete(this.name);
    } else if (this.operation.kind === 'destroy') {
      // Another lane may be making a VM on the freed id, which cannot be identified until it is made.
      await vi.waitFor(() => resource.refresh(), { timeout: 20_000, interval: 200 });
      expect(resource.instance !== null, 'state has the VM if the platform does').toBe(vm !== undefined);
    } else if (vm) {
      // Only a provider that was cut off has an excuse for stale state.
      if (isCutOff) await resource.refresh();
      await this.#judgeState(vm);
    }
    if (this.operation.kind === 'destroy') expect(await resource.destroy(), 'the next destroy succeeds').toEqual([]);
    else await this.#apply();
  }

  async #judgeState(vm: VmView) {
    const { state } = this.#resource.instance;
    expect(state, 'state is true').toMatchObject({ id: vm.id, uuid: vm.uuid, power_state: vm.running ? 'on' : 'off' });
    expect(state.volumes, 'state owns every disk').toEqual(Object.fromEntries(volumesOf(vm)));
    if (state.host) expect(state.current_host).toBe(await rig.hostOf(this.name));
    if (state.cpus) expect(state.cpus).toBe(vm.cpus);
    for (const [slot, disk] of Object.entries<Json>(state.disks ?? {})) {
      if (disk.size) expect(mebibytes(disk.size), `the size of ${slot} in state`).toBe(vm.disks[slot]?.sizeMiB);
    }
  }

  async #judgeConverged(isCutOff: boolean) {
    const inputs = this.#inputs;
    const [vm, before] = [await this.#view(), this.#before];
    await this.#judgeState(vm);
    expect(await this.#resource.plan(inputs), 'the plan is empty').toMatchObject({ action: 'none' });
    expect(vm).toMatchObject({ running: inputs.power !== 'off', pending: [], memoryMiB: 128 });
    expect(vm.description).toMatch(new RegExp(`^${inputs.description ?? (inputs.clone ? 'By hand' : '')}\\s*$`));
    expect(Object.keys(vm.disks).sort()).toEqual(Object.keys(inputs.disks).sort());
    if (before) {
      expect(vm.uuid, 'it is the same VM').toBe(before.uuid);
      if (!inputs.disks.scsi0.storage && !inputs.host) expect(vm.disks.scsi0.volume).toBe(before.disks.scsi0.volume);
    }
    if (inputs.disks.scsi0.storage) expect(vm.disks.scsi0.storage).toBe(inputs.disks.scsi0.storage);
    const held = volumesOf(vm).map(([, volume]) => volume);
    const files = await rig.filesOf(this.name, this.#lives);
    expect(files, 'no disk is lost').toEqual(expect.arrayContaining(held));
    this.#judgeStrays(
      files.filter((file) => !held.includes(file) && !vm.definition.includes(file)),
      isCutOff,
    );
    this.#before = vm;
    if (this.operation.kind !== 'create') return;
    expect(await this.#resource.destroy()).toEqual([]);
    await this.#judgeGone(isCutOff);
  }

  async #judgeGone(isCutOff: boolean) {
    expect(this.#resource.instance).toBeNull();
    expect(await this.#view(), 'the VM is gone').toBeUndefined();
    if (this.#foreign) expect(await platform.volumeExists(this.#foreign), "another's disk survives").toBe(true);
    this.#judgeStrays(await rig.filesOf(this.name, this.#lives), isCutOff);
  }

  /** A provider that is cut off cannot delete a file, so it has to name it. */
  #judgeStrays(files: string[], isCutOff: boolean) {
    const said = [this.#said, ...this.#resource.warnings].join('\n');
    for (const file of files) if (isCutOff && said.includes(file)) this.#excused.add(file);
    const strays = files.filter((file) => file !== this.#foreign && !this.#excused.has(file));
    expect(strays, 'nothing is left untracked').toEqual([]);
  }
}
