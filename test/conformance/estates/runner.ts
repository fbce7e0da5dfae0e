// What a life needs of a CLI. cli-runner.ts asks the real one, and in-process-runner.ts stands in for it.
import type { Json } from '../../support/cli-output.ts';
import type { Configuration } from './configuration.ts';

export interface Stored {
  address: string;
  type: string;
  attributes: Json;
  /** Left behind by `create_before_destroy`. */
  deposed?: boolean;
}

export interface Notice {
  address?: string;
  text: string;
}

export interface Outcome {
  errors: Notice[];
  warnings: Notice[];
}

export interface PlannedChange {
  address: string;
  type: string;
  action: 'create' | 'update' | 'replace' | 'delete';
  before: Json;
  after: Json;
}

export interface Plan extends Outcome {
  isEmpty: boolean;
  /** Until the next plan. It may cost a command, so ask only when it matters. */
  changes(): Promise<PlannedChange[]>;
  apply(): Promise<Outcome>;
}

export interface Orders {
  replace?: string[];
  destroy?: boolean;
}

export interface Runner {
  plan(configuration: Configuration, orders?: Orders): Promise<Plan>;
  state(): Promise<Stored[]>;
  taint(address: string): Promise<void>;
  /** `state rm` */
  forget(address: string): Promise<void>;
  /** Returns a function that puts the state back as it is now. */
  backUp(): Promise<() => Promise<void>>;
}
