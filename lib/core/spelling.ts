// A setting is an option in code, a flag and an environment variable, and all three follow from one name.
const words = (name: string): string[] => name.split(/(?=[A-Z])/);

export const flagOf = (name: string): string => `--${words(name).join('-').toLowerCase()}`;
export const envName = (name: string): string => `IDLEFENCE_${words(name).join('_').toUpperCase()}`;
