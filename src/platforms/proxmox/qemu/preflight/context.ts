import type { VmSpec } from '../../../../guests/vm/spec.ts';
import type { Surroundings } from '../../guest/checks.ts';

export type Context = Surroundings<VmSpec>;
