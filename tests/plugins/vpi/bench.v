// A tiny accelerator, whose memories bench.cpp fills and reads. It multiplies a matrix of int4 by a vector of int8.
module bench;
  reg signed [3:0] weights [0:23];  // 4 rows of 6
  reg signed [7:0] inputs [7:2];    // the range may run either way, and start anywhere
  reg signed [31:0] sums [0:7];     // only the even words are ever set
  reg [71:0] wide [0:1];
  reg [11:0] odd [0:2];
  reg [31:0] large_memory [0:131071];
  real reals [0:3];
  reg [7:0] no_memory;

  integer row, column;
  initial begin
    // Icarus leaves out what nothing uses.
    {large_memory[0], no_memory} = 0;
    reals[0] = 0.5;
    $load;
    if (weights[1] !== -4'sd7 || inputs[2] !== 8'sd1 || inputs[7] !== 8'sd6)
      $fatal(1, "the operands are not where they belong");
    if (wide[0] !== 72'h04030201_xxxxxxxx_xx || wide[1] !== 72'hxx_xxxxxxxx_08070605)
      $fatal(1, "a write changed other bits of a word: %h %h", wide[0], wide[1]);
    if (odd[0] !== 12'h321 || odd[1] !== 12'h654 || odd[2] !== 12'h987)
      $fatal(1, "words of 12 bits are not packed");

    #1;
    for (row = 0; row < 4; row = row + 1) begin
      sums[2 * row] = 0;
      for (column = 0; column < 6; column = column + 1)
        sums[2 * row] = sums[2 * row] + weights[6 * row + column] * inputs[2 + column];
    end
    $check;
    $finish;
  end
endmodule
