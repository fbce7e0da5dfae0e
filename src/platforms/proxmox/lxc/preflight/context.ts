import type { ContainerSpec } from '../../../../guests/container/spec.ts';
import type { Surroundings } from '../../guest/checks.ts';

export type Context = Surroundings<ContainerSpec>;
