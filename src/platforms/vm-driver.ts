// The driver's interface, for VMs.

import type { PartialVmSpec, VmSpec } from '../guests/vm/spec.ts';
import type { ChangeSet, Creation, DiskOrder, GuestDriver, Observed, Proposal } from './driver.ts';

export type ObservedVm<Native = unknown> = Observed<PartialVmSpec, Native>;
export type VmProposal = Proposal<VmSpec>;
export type VmCreation = Creation<VmSpec>;
export type VmChangeSet = ChangeSet<VmSpec>;
export type VmDiskOrder = DiskOrder<VmSpec>;
export type VmDriver<Native> = GuestDriver<VmSpec, ObservedVm<Native>>;
