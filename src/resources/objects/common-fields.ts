import { matching } from '../../schema/codecs.ts';
import { group, option } from '../../schema/field.ts';
import { duration } from '../../schema/units.ts';

export const timeouts = group('Time limits, such as `"90s"` or `"10m"`.', {
  create: option(duration, 'For creating.', { initial: 60 * 60_000 }),
  update: option(duration, 'For updating.', { initial: 20 * 60_000 }),
  delete: option(duration, 'For destroying.', { initial: 20 * 60_000 }),
});

export const objectName = matching(/^[^/\s]+( [^/\s]+)*$/, 'a name without `/`');

export const activeOutputs = {
  id: { type: 'string', doc: 'Its UUID on libvirt, and its name on Proxmox VE.' },
  active: { type: 'bool', doc: 'Whether it is started, or applied. Apply starts it again if it was stopped.' },
} as const;
