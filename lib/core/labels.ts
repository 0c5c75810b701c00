import * as v from 'valibot';

export type Labels = Readonly<Record<string, string>>;

/** Labels are written with every heartbeat, and DynamoDB charges by the kilobyte. */
export const MOST_LABELS = 10;

const KEY = 'must start with a letter or digit and have up to 63 letters, digits and . _ / -';
const VALUE = 'must be a text of up to 128 characters';

export const labelKey = v.pipe(
  v.string(KEY),
  v.regex(/^[a-z\d][\w./-]{0,62}$/i, KEY),
  // valibot drops these from a map without a word, so such a label would never reach a rule.
  v.notValues(['constructor', 'prototype'], 'must not be a name that JavaScript reserves'),
);
export const labelValue = v.pipe(v.string(VALUE), v.maxLength(128, VALUE));

/** A map of labels. Its keys are checked as they were given, before any is dropped. */
export function labelsSchema<Value>(value: v.GenericSchema<Value>): v.GenericSchema<unknown, Record<string, Value>> {
  return v.pipe(
    v.custom<object>(
      (labels) => Object.prototype.toString.call(labels) === '[object Object]',
      'must be a map of texts',
    ),
    v.transform((labels) => Object.entries(labels)),
    v.maxLength(MOST_LABELS, `must be ${MOST_LABELS} at most`),
    v.array(v.tuple([labelKey, value])),
    v.transform((entries) => Object.fromEntries(entries)),
  );
}
