import type { timeouts } from '../../objects/storage-fields.ts';
import type { Driver, Task } from '../../platforms/driver.ts';
import type { Operation } from '../../platforms/objects.ts';
import type { ObjectValue, Type } from '../../plugin/api.ts';
import type { Children } from '../../schema/field.ts';
import type { Inputs } from '../../schema/inputs.ts';
import type { Problem } from '../../schema/problem.ts';
import type { Tree } from '../../schema/tree.ts';

export type Fields = Children & { readonly timeouts: typeof timeouts };

export interface Context {
  readonly driver: Driver;
  readonly operation: Operation & Task;
}

/** A planned update. */
export interface Edit<C> {
  /** What state declares. */
  readonly before: Tree<C>;
  readonly after: Tree<C>;
  readonly state: ObjectValue;
  /** Whether the input asks for something else than the object has. An unknown one may. */
  changes(name: keyof C & string): boolean;
  isKnown(name: keyof C & string): boolean;
}

export interface Verdict<C> {
  readonly replace?: readonly (keyof C & string)[];
  readonly problems?: readonly Problem[];
  /** Outputs that the update changes. */
  readonly outputs?: ObjectValue;
}

/** What sets one of the resources beside VMs apart from the others. `Found` is the platform's account of one. */
export interface Kind<C extends Fields, Found> {
  /** How messages name it. */
  readonly noun: 'image' | 'disk' | 'snapshot' | 'network' | 'storage';
  readonly description: string;
  readonly fields: C;
  readonly outputs: Readonly<Record<string, { type: Type; doc: string }>>;
  readonly onlyOn?: 'libvirt';
  /** What a VM that names it is told is missing, until it exists. */
  readonly satisfies: NonNullable<Problem['missing']>['kind'];

  /** Runs once every input is known and valid by itself. */
  check?(settings: Tree<C>): Problem[];
  /** The same, for what only a new object needs. An imported one cannot know how it was made. */
  checkNew?(settings: Tree<C>): Problem[];
  review(edit: Edit<C>): Verdict<C>;
  /** The inputs that the platform can confirm, and the outputs. */
  describe(found: Found): { readonly seen: Partial<Tree<C>>; readonly outputs: ObjectValue };

  /** An import's state holds only the `id` that the user gave. */
  find(state: ObjectValue, context: Context): Promise<Found | undefined>;
  /** Required inputs that only an import's id gives. */
  importedInputs?(id: string): Inputs;
  create(settings: Tree<C>, context: Context, written: Inputs): Promise<Found>;
  update?(found: Found, settings: Tree<C>, context: Context): Promise<Found>;
  delete(found: Found, context: Context): Promise<void>;
}
