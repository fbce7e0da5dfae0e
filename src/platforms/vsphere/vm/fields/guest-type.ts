import type { VmSettings } from '../../../../guests/vm/spec.ts';
import { textAt } from '../../wire/data.ts';
import type { Machine } from '../machine.ts';

/** Every vSphere 7 knows these, and allows hot add and the paravirtual devices for the first two. */
const GENERIC_IDS = { linux: 'other4xLinux64Guest', windows: 'windows2019srv_64Guest', other: 'otherGuest64' };

const NEITHER = /^(otherGuest|freebsd|solaris|darwin|netware|dos|os2|eComStation|openServer|unixWare|vmkernel)/i;

export function osOf({ config }: Machine): VmSettings['os'] {
  const id = textAt(config, 'guestId') ?? 'otherGuest';
  if (id.startsWith('win')) return 'windows';
  return NEITHER.test(id) ? 'other' : 'linux';
}

export function guestIdFor(vm: VmSettings): string {
  return vm['vsphere.guest_id'] || GENERIC_IDS[vm.os];
}
