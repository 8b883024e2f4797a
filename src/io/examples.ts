// Labelled examples as a file gives them, before they are split or standardised.

/** Features become one array on the device, of 2 GiB at most. */
export const MAX_VALUES = 2 ** 29;

export interface Examples {
  /** The features of one row, at the file's own precision. */
  row(index: number): ArrayLike<number>;
  /** Each row's position in `classes`. Data for a trained model may also have `UNKNOWN` and `UNLABELLED`. */
  readonly labels: Int32Array;
  /** If the data comes with a test set, how many of the last rows are that set. */
  readonly testRows?: number;
  /** The shape of one example: `[columns]` in a table, `[height, width]` for an image. */
  readonly shape: readonly number[];
  /** Only tables have names. */
  readonly featureNames?: readonly string[];
  readonly labelName?: string;
  /** How many of the features come before the label. */
  readonly labelPosition?: number;
  readonly classes: readonly string[];
  /** What the reader assumed or left out, for the user to see. */
  readonly notes: readonly string[];
}

/** What a trained model knows of its data, and so expects of more. */
export type Schema = Pick<Examples, 'shape' | 'featureNames' | 'labelName' | 'labelPosition' | 'classes'>;

/** A label that is none of the model's classes. */
export const UNKNOWN = -1;
export const UNLABELLED = -2;
